"""Reading photos, and fitting them to a network's input."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TypeGuard

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from ref_model.backbone import Frame
from ref_model.graph import AnchorFreeYolo, Floats, Graph, SigmoidYolo
from ref_model.support.errors import UserError

from .bit_depth import to_8_bits, with_8_bits
from .folders import list_inputs

IMAGE_SUFFIXES = frozenset(
    ".jpg .jpeg .jpe .jfif .mpo .png .apng .bmp .gif .webp .avif .tif .tiff .pbm .pgm .ppm .pnm".split()
)
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "AVIF", "TIFF", "PPM")
LETTERBOX_GREY, ULTRALYTICS_GREY = 128, 114
_REDUCING_GAP = 3  # a very large image is first averaged in blocks, down to this many times its new size or more

ImageLike = str | os.PathLike[str] | NDArray | Image.Image


def list_images(folder: Path | str) -> list[Path]:
    """The images in and under ``folder``, sorted. There is at least one."""
    if not Path(folder).is_dir():
        raise UserError(f"{folder}: no such folder; give a folder of photos")
    return list_inputs(Path(folder), IMAGE_SUFFIXES, "images")


def _upright_rgb(image: Image.Image) -> Image.Image:
    if image.mode == "F":
        raise ValueError("its pixels are floats, of unknown range")
    image = with_8_bits(image)
    image.load()  # which already turns a TIFF
    if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
        image = ImageOps.exif_transpose(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _open_file(path: Path) -> Image.Image:
    if not path.is_file():
        raise UserError(f"{path}: {'not a plain file' if path.exists() else 'no such file'}; check the path")
    try:
        # Given a name, Pillow maps the file into memory, and then garbles a grey TIFF that is stored on its side.
        with path.open("rb") as file, Image.open(file, formats=_FORMATS) as image:
            return _upright_rgb(image)
    except Image.DecompressionBombError:
        raise UserError(
            f"{path}: past the limit of {2 * (Image.MAX_IMAGE_PIXELS or 0):,} pixels; scale it down"
        ) from None
    except Image.UnidentifiedImageError:
        raise UserError(f"{path}: not an image of a known kind; use one of {', '.join(_FORMATS)}") from None
    except Exception as error:  # Pillow's decoders raise errors of many kinds
        raise UserError(f"{path}: cannot read this image: {error}; copy or export it again") from None


def _from_array(pixels: NDArray) -> Image.Image:
    if pixels.ndim == 3 and pixels.shape[2] == 1:
        pixels = pixels[..., 0]
    if pixels.dtype not in (np.uint8, np.uint16) or pixels.shape[2:] not in ((), (3,), (4,)) or pixels.ndim < 2:
        raise UserError(
            f"an image array must be uint8 or uint16, (height, width) or (height, width, 3 or 4) in RGB order, "
            f"not {pixels.dtype} {pixels.shape}"
        )
    return Image.fromarray(to_8_bits(pixels) if pixels.dtype == np.uint16 else pixels)


def open_image(source: ImageLike) -> Image.Image:
    """Upright 8-bit RGB, with any transparency laid over white."""
    if isinstance(source, str | os.PathLike):
        return _open_file(Path(source))
    if isinstance(source, np.ndarray):
        source = _from_array(source)
    if not isinstance(source, Image.Image):
        raise UserError(f"an image must be a path, a NumPy array or a PIL image, not {type(source).__name__}")
    if 0 in source.size or source.mode == "F":
        raise UserError(
            f"an image needs integer pixels and at least one, not mode {source.mode} and size {source.size}"
        )
    return _upright_rgb(source)


def read_image(path: ImageLike) -> Frame:
    """(height, width, 3): upright 8-bit RGB."""
    return np.array(open_image(path))


@dataclass(frozen=True)
class Placement:
    """Where an image of ``size`` (width, height) lies in a frame: from ``offset`` (x, y), over ``extent``."""

    size: tuple[int, int]
    offset: tuple[int, int]
    extent: tuple[int, int]

    def to_image(self, corners: Floats) -> Floats:
        """Boxes (n, 4) in the frame's pixels, as boxes in the image's, clipped to it."""
        size, offset, extent = self._per_corner()
        return ((corners - offset) * size / extent).clip(0, size).astype(np.float32)

    def to_frame(self, corners: Floats) -> Floats:
        """Boxes (n, 4) in the image's pixels, as boxes in the frame's."""
        size, offset, extent = self._per_corner()
        return (corners * extent / size + offset).astype(np.float32)

    def _per_corner(self) -> NDArray[np.int64]:
        """Each (x, y) field as (x, y, x, y), to match a box's two corners."""
        return np.tile([self.size, self.offset, self.extent], 2)


def letterbox_grey(graph: Graph) -> int:
    """The border that this kind of network is trained with."""
    return ULTRALYTICS_GREY if isinstance(graph.nodes[-1], SigmoidYolo | AnchorFreeYolo) else LETTERBOX_GREY


def _is_plain_rgb(source: ImageLike) -> TypeGuard[Frame]:
    return isinstance(source, np.ndarray) and (source.dtype, source.shape[2:]) == (np.uint8, (3,)) and source.size > 0


def fit_image(
    source: ImageLike, height: int, width: int, resize: str = "stretch", grey: int = LETTERBOX_GREY
) -> tuple[Frame, Placement]:
    """Stretch the image over the frame, or for ``letterbox`` centre it on ``grey`` with its proportions kept."""
    from ref_model.host.resize import resized  # listing images need not wait for Numba

    image = source if _is_plain_rgb(source) else open_image(source)
    size = image.size if isinstance(image, Image.Image) else (image.shape[1], image.shape[0])
    extent = (width, height)
    if resize == "letterbox":
        scale = min(width / size[0], height / size[1])
        extent = (max(1, round(size[0] * scale)), max(1, round(size[1] * scale)))
    left, top = (width - extent[0]) // 2, (height - extent[1]) // 2
    if any(side >= 2 * _REDUCING_GAP * new_side for side, new_side in zip(size, extent, strict=True)):
        frame = np.array(open_image(image).resize(extent, Image.Resampling.BILINEAR, reducing_gap=_REDUCING_GAP))
    else:
        frame = resized(np.asarray(image), extent[1], extent[0])
    if extent != (width, height):
        inside, frame = frame, np.full((height, width, 3), grey, np.uint8)
        frame[top : top + extent[1], left : left + extent[0]] = inside
    return frame, Placement(size, (left, top), extent)

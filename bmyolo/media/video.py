"""Video files and cameras, through FFmpeg's libraries."""

import itertools
import math
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.sidedata.sidedata import SideDataContainer
from PIL import Image

from ref_model.support.errors import UserError

from ..images import open_image
from .newest import newest

DEFAULT_RATE = Fraction(25)
_SLACK_SECONDS = 1  # by which a whole file may fall short of its stated length
_MOST_BAD_CAMERA_FRAMES = 100  # in a row
_MOST_REORDERED = 16  # frames, in H.264 and H.265
_TIME_BASE = Fraction(1, 90_000)  # MPEG's
_LEAST_FRAME_TICKS = 90  # a millisecond, which is Matroska's time base
# A playlist named like a video would make FFmpeg open the files and hosts that it lists.
_PLAIN_FILES = {
    "protocol_whitelist": "file",
    "format_whitelist": "mov,matroska,avi,mpeg,mpegts,asf,flv,ogg,h264,hevc,mjpeg,jpeg_pipe",
}


@dataclass(frozen=True)
class Moment:
    """A frame's place in its video."""

    number: int
    seconds: float
    rate: Fraction  # the video's frames a second


@contextmanager
def _explained(name: object, remedy: str) -> Iterator[None]:
    try:
        yield
    except av.FFmpegError as error:
        raise UserError(f"{name}: {error.strerror}; {remedy}") from None


class _Decoder:
    """A container's frames with their moments. It carries on past damage, which ``check`` reports afterwards."""

    def __init__(self, container: Any, name: object, most_bad_in_a_row: float = math.inf) -> None:
        if not container.streams.video:
            raise UserError(f"{name}: it has no video stream; give a video or an image")
        self._container, self._name, self._most_bad_in_a_row = container, name, most_bad_in_a_row
        self._stream = container.streams.best("video")
        self._rate = self._stream.average_rate or self._stream.guessed_rate or DEFAULT_RATE
        self._decoded = self._bad = self._first_bad = 0
        self._cut_after: float | None = None

    def stated_frames(self) -> int | None:
        return self._stream.frames or round((self._container.duration or 0) / av.time_base * self._rate) or None

    def _packets(self) -> Iterator[av.Packet]:
        """FFmpeg ends a truncated file without a word, so note whether it was whole."""
        end, last_cut = 0.0, False
        for packet in self._container.demux():
            if packet.size:
                last_cut = packet.is_corrupt
                end = max(end, float(((packet.pts or packet.dts or 0) + (packet.duration or 0)) * packet.time_base))
            if packet.stream.index == self._stream.index:
                yield packet
        if last_cut or 0 < end < (self._container.duration or 0) / av.time_base - _SLACK_SECONDS:
            self._cut_after = end

    def _joined(self, packets: Iterator[av.Packet]) -> Iterator[av.Packet]:
        """Where the timestamps start again, as in clips joined end to end, carry on from the latest frame."""
        frame_ticks = round(1 / (self._rate * self._stream.time_base))
        shift, last_dts, end = 0, -math.inf, 0
        for packet in packets:
            if packet.dts is not None and packet.pts is not None:
                # Where a container has no decoding times, FFmpeg's guesses may step back among reordered frames.
                if last_dts - packet.dts > (0 if packet.is_keyframe else _MOST_REORDERED * frame_ticks):
                    shift = end - packet.pts
                last_dts = packet.dts
                packet.pts, packet.dts = packet.pts + shift, packet.dts + shift
                end = max(end, packet.pts + (packet.duration or frame_ticks))
            yield packet

    def _frames(self) -> Iterator[av.VideoFrame]:
        bad_in_a_row = 0
        for packet in self._joined(self._packets()):
            try:
                frames, bad_in_a_row = self._stream.decode(packet), 0
            except av.FFmpegError:
                self._first_bad = self._first_bad if self._bad else self._decoded
                self._bad, bad_in_a_row = self._bad + 1, bad_in_a_row + 1
                if bad_in_a_row > self._most_bad_in_a_row:
                    raise
            else:
                yield from frames

    def __iter__(self) -> Iterator[tuple[av.VideoFrame, Moment]]:
        timed = "avi" not in self._container.format.name  # AVI stores no presentation times
        start, seconds = None, float(-1 / self._rate)
        for frame in self._frames():
            ticks = frame.pts if timed else frame.dts
            seconds = seconds + 1 / self._rate if ticks is None else float(ticks * self._stream.time_base)
            start = seconds if start is None else start
            self._decoded += 1
            yield frame, Moment(self._decoded - 1, seconds - start, self._rate)

    def check(self) -> None:
        if not self._decoded:
            raise UserError(f"{self._name}: it is damaged or has no frames; copy or export it again")
        if self._cut_after is not None:
            raise UserError(
                f"{self._name}: it is cut off after {self._cut_after:.1f} s, so only that much was read; copy it again"
            )
        if self._bad:
            raise UserError(
                f"{self._name}: {self._bad:,} of its frames could not be decoded, the first near frame "
                f"{self._first_bad:,}, and the other {self._decoded:,} were read; copy or export it again"
            )


def _upright(frame: av.VideoFrame) -> Image.Image:
    """As a player shows it. The display matrix takes (x, y) to (a x + c y, b x + d y), with y downwards."""
    deep_grey = frame.format.name.startswith("gray16")  # as machine-vision cameras record
    image = open_image(frame.to_ndarray()) if deep_grey else frame.to_image()
    # `frame.side_data` would make a reference cycle, and so keep every frame until the next garbage collection.
    if (matrix := SideDataContainer(frame).get("DISPLAYMATRIX")) is None:  # type: ignore[call-arg]
        return image
    (a, b), (c, d) = np.frombuffer(bytes(matrix), np.int32).reshape(3, 3)[:2, :2].tolist()
    if a * d < b * c:
        image, a, b = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT), -a, -b
    return image.rotate(-round(math.degrees(math.atan2(b, a))), expand=True)


@contextmanager
def _opened(path: Path) -> Iterator[_Decoder]:
    with (
        _explained(path, "it is damaged or no video, so copy or export it again"),
        av.open(str(path.absolute()), options=_PLAIN_FILES) as container,
    ):
        yield _Decoder(container, path)


def stated_frames(path: Path) -> int | None:
    """About how many frames the header promises, if it says. A file that cannot be opened has none."""
    try:
        with _opened(path) as decoder:
            return decoder.stated_frames()
    except UserError:
        return 0


def read_video(path: Path, limit: int | None = None) -> Iterator[tuple[Image.Image, Moment]]:
    """Every frame that can be decoded, upright, up to ``limit``. Any damage is raised after the last."""
    with _opened(path) as decoder:
        for frame, moment in itertools.islice(decoder, limit):
            yield _upright(frame), moment
        decoder.check()


def camera_device(name: str, platform: str = sys.platform) -> tuple[str, str, dict[str, str]]:
    """FFmpeg's device, format and options for a camera's number or name."""
    if platform == "darwin":
        return name, "avfoundation", {"framerate": "30"}  # its default, 29.97, is one that few cameras offer
    if platform == "win32":
        return f"video={name}", "dshow", {}
    return f"/dev/video{name}" if name.isdecimal() else name, "v4l2", {}


def read_camera(name: str, limit: int | None = None) -> Iterator[tuple[Image.Image, Moment]]:
    """Frames as they are wanted, up to ``limit``. Those that arrive in between, or damaged, are dropped."""
    device, kind, options = camera_device(name)
    with (
        _explained(f"camera {device}", "check that it is plugged in and that no other program has it"),
        av.open(device, format=kind, options=options) as container,
        closing(newest(iter(_Decoder(container, f"camera {device}", _MOST_BAD_CAMERA_FRAMES)))) as frames,
    ):
        wanted = math.inf if limit is None else limit
        for count, (frame, moment) in enumerate(frames, 1):
            yield _upright(frame), moment
            if count >= wanted:
                return
    raise UserError(f"camera {device}: it has stopped sending frames; check that it is plugged in")


class VideoWriter:
    """H.264 that keeps each frame's time. ``path``'s suffix picks the container."""

    def __init__(self, path: Path, size: tuple[int, int], rate: Fraction) -> None:
        self._explained = lambda: _explained(path.parent, "the video could not be written there")
        with self._explained():
            self._container = av.open(str(path.absolute()), "w")
        self._stream = self._container.add_stream("libx264", rate, {"preset": "veryfast", "crf": "20"})
        self._stream.cctx.width, self._stream.cctx.height = (side + side % 2 for side in size)  # 4:2:0 needs even sides
        self._stream.cctx.pix_fmt = "yuv420p"
        self._stream.cctx.time_base = _TIME_BASE
        self._last_tick = -_LEAST_FRAME_TICKS

    def write(self, image: Image.Image, seconds: float) -> None:
        frame = av.VideoFrame.from_image(image).reformat(self._stream.cctx.width, self._stream.cctx.height, "yuv420p")
        # Times must rise, and a damaged input's may not.
        self._last_tick = max(round(seconds / _TIME_BASE), self._last_tick + _LEAST_FRAME_TICKS)
        frame.pts, frame.time_base = self._last_tick, _TIME_BASE
        with self._explained():
            self._container.mux(self._stream.encode(frame))

    def close(self) -> None:
        with self._explained(), self._container:
            self._container.mux(self._stream.encode(None))

import numpy as np
import pytest
from PIL import Image

from bmyolo.convert import conversion, convert
from bmyolo.convert.calibration import read_frames, split_frames
from bmyolo.convert.joint_tuning import Crops
from ref_model.backbone import IMAGE
from ref_model.darknet import load_darknet
from tests.samples import write_darknet


@pytest.fixture
def model(tmp_path):
    return load_darknet(*write_darknet(tmp_path))


@pytest.fixture
def ramps(tmp_path):
    """Red rises to the right, so that a mirror image shows. Green is the photo's number."""
    paths = [tmp_path / f"{number}.png" for number in range(5)]
    for number, path in enumerate(paths):
        pixels = np.full((64, 96, 3), number, np.uint8)
        pixels[..., 0] = 2 * np.arange(96)
        Image.fromarray(pixels).save(path)
    return paths


def test_no_held_out_frame_is_a_view_of_a_fitted_photo(model, ramps):
    fitted, held_out = split_frames(read_frames(ramps, model, 100, True, np.random.default_rng(0)))
    assert (len(fitted), len(held_out)) == (32, 8)
    assert sorted([*np.unique(fitted[..., 1]), *np.unique(held_out[..., 1])]) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("mirror", [True, False])
def test_only_mirror_flips_a_frame_or_a_crop(model, ramps, monkeypatch, mirror):
    seen, draw, split = {}, Crops.draw, conversion.split_frames

    def watched(*arguments):
        batch = draw(*arguments)
        if IMAGE in batch.inputs:
            seen[len(seen)] = batch.inputs[IMAGE].copy()
        return batch

    monkeypatch.setattr(conversion, "split_frames", lambda frames: split(seen.setdefault("frames", frames)))
    monkeypatch.setattr(Crops, "draw", watched)
    convert(model, ramps, 4, effort=0.02, mirror=mirror)
    flipped = [(images[..., 0, 0, 0] > images[..., 0, -1, 0]).any() for images in seen.values()]
    assert len(flipped) > 2 and flipped[:2] == [mirror, mirror] and any(flipped) == mirror

import importlib.util

import numpy as np
import pytest
from PIL import Image, ImageDraw

from bmyolo.cli.main import main

collect_ignore_glob = [] if importlib.util.find_spec("torch") else ["test_*.py"]

SMALL_CFG = """
[net]
width=64
height=64
channels=3
"""
for _filters, _stride in ((8, 2), (16, 2), (16, 2), (24, 1)):
    SMALL_CFG += f"[convolutional]\nbatch_normalize=1\nfilters={_filters}\nsize=3\npad=1\nactivation=leaky\n"
    SMALL_CFG += f"[maxpool]\nsize=2\nstride={_stride}\n"
SMALL_CFG += """
[convolutional]
batch_normalize=1
filters=16
size=1
activation=leaky
[convolutional]
batch_normalize=1
filters=24
size=3
pad=1
activation=leaky
[route]
layers=-1,6
[convolutional]
filters=21
size=1
activation=linear
[yolo]
mask=0,1,2
anchors=12,12, 18,18, 26,26
num=3
classes=2
"""


@pytest.fixture(scope="session")
def small_cfg(tmp_path_factory):
    path = tmp_path_factory.mktemp("cfg") / "small.cfg"
    path.write_text(SMALL_CFG)
    return path


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    """An Ultralytics data set of red discs and blue squares on noise. Every eighth photo is background."""
    root, rng = tmp_path_factory.mktemp("shapes"), np.random.default_rng(0)
    for part, count in (("train", 48), ("val", 16)):
        for folder in ("images", "labels"):
            (root / folder / part).mkdir(parents=True)
        for number in range(count):
            image = Image.fromarray(rng.integers(60, 160, (64, 80, 3), dtype=np.uint8))
            rows = []
            for left in (0, 40) if number % 8 else ():
                side, label = int(rng.integers(16, 30)), int(rng.integers(2))
                x, y = left + int(rng.integers(40 - side)), int(rng.integers(64 - side))
                draw = ImageDraw.Draw(image)
                (draw.ellipse, draw.rectangle)[label]((x, y, x + side - 1, y + side - 1), ("red", "blue")[label])
                rows.append(f"{label} {(x + side / 2) / 80} {(y + side / 2) / 64} {side / 80} {side / 64}\n")
            image.save(root / "images" / part / f"{number}.png")
            if rows:
                (root / "labels" / part / f"{number}.txt").write_text("".join(rows))
    (root / "data.yaml").write_text("train: images/train\nval: images/val\nnames: [disc, square]\n")
    return root


def train(*arguments):
    return main(["train", *map(str, arguments)])


@pytest.fixture(scope="session")
def classical(shapes, small_cfg, tmp_path_factory):
    path = tmp_path_factory.mktemp("classical") / "float.safetensors"
    assert train(shapes, "--model", small_cfg, "--stages", "classical:300@0.01", "--batch", 8, "-o", path) == 0
    return path

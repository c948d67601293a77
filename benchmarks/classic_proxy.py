"""Compare ways to train the classic neuron: python benchmarks/classic_proxy.py COCO.json [VARIANT ...]

The task takes seconds to learn on one core: to tell 32x32 crops of people from those of other labelled objects. Every
variant sees the same batches, and is scored with the engine's arithmetic on crops of photos that it has not seen.
"""

import argparse
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.parametrize import register_parametrization

from bmyolo.cli.options import count
from bmyolo.datasets.labels import Photo, read_dataset
from bmyolo.images import open_image
from bmyolo.train.arithmetic import MAX_P, round_to_codes
from bmyolo.train.bm import BMConv2d
from bmyolo.train.loop.distributed import process_group
from bmyolo.train.loop.schedule import ANNEALED, BATCH_NORM_FROZEN, WARM_UP
from bmyolo.train.loss.losses import map_loss
from bmyolo.train.ops.folded_conv import FoldedConv2d
from ref_model.layers import CLASSIC
from ref_model.support.command import ArgumentParser, run_command

SIDE, MARGIN, BATCH = 32, 2, 64
LEAST_BOX, CONTEXT = 24, 1.25  # a box's longer side in pixels, and a crop's side over it
HELD_OUT = 600  # photos
FIRST_FILTERS, HEAD_FILTERS = 16, 32
STAGE_FILTERS = 16, 32
GROUP_STEPS = 1, 4, 16, 64
LOG_GAIN = 8  # on logarithmic weights, so that one rate suits them too


@dataclass(frozen=True)
class Variant:
    classic: bool = True
    width: int = 1
    depth: int = 1  # layers of a stage after its first, which has stride 2
    size: int = 3  # of those
    signed: bool = False  # no ReLU on the maps that classic layers read
    residual: bool = False
    bypassed: bool = False  # a stage starts with a pool, whose map is passed on beside its first layer's
    last_p: float = MAX_P
    annealed: float = ANNEALED
    logarithmic: bool = False
    group_steps: bool = False
    distilled: bool = False
    rate: float = 8e-3


VARIANTS = {
    "base": Variant(),
    "p8": Variant(last_p=8),
    "unannealed": Variant(annealed=0),
    "logarithmic": Variant(logarithmic=True),
    "group-steps": Variant(group_steps=True),
    "distilled": Variant(distilled=True),
    "fast": Variant(rate=0.03),
    "signed": Variant(signed=True),
    "residual": Variant(residual=True),
    "deep-residual": Variant(depth=3, residual=True),
    "1x1-residual": Variant(depth=3, size=1, residual=True),
    "2x": Variant(width=2),
    "4x": Variant(width=4),
    "residual-distilled": Variant(residual=True, distilled=True),
    "residual-distilled-log": Variant(residual=True, distilled=True, logarithmic=True),
    "residual-distilled-signed": Variant(residual=True, distilled=True, signed=True),
    "bypassed": Variant(residual=True, bypassed=True),
    "bypassed-distilled": Variant(residual=True, distilled=True, bypassed=True),
    "residual-distilled-2x": Variant(residual=True, distilled=True, width=2),
}


def _crops(photos: Sequence[Photo], person: int) -> tuple[Tensor, Tensor]:
    crops, labels = [], []
    for photo in photos:
        image = open_image(photo.path)
        for corners, kind in zip(photo.boxes.reshape(-1, 2, 2) * image.size, photo.classes, strict=True):
            if (longer := (corners[1] - corners[0]).max()) >= LEAST_BOX:
                box = corners.mean(0) + np.array([[-1], [1]]) * longer * CONTEXT / 2
                crop = image.crop(tuple(box.ravel())).resize((SIDE + 2 * MARGIN,) * 2, Image.Resampling.BILINEAR)
                crops.append(np.asarray(crop))
                labels.append(kind == person)
    return torch.from_numpy(np.stack(crops)).movedim(-1, 1), torch.tensor(labels).float()


def _view(crops: Tensor, top: int, left: int, mirrored: bool) -> Tensor:
    view = (crops[..., top : top + SIDE, left : left + SIDE].float() - 128) / 64
    return (view.flip(-1) if mirrored else view).contiguous(memory_format=torch.channels_last)


class _Exponential(nn.Module):
    def forward(self, logs: Tensor) -> Tensor:
        return (logs * LOG_GAIN).exp()

    def right_inverse(self, weights: Tensor) -> Tensor:
        return weights.log() / LOG_GAIN


class Proxy(nn.Module):
    """A float first layer, two stages of the variant's layers, and a float head."""

    def __init__(self, variant: Variant) -> None:
        super().__init__()
        self.variant, channels = variant, FIRST_FILTERS
        self.first, self.layers = FoldedConv2d(3, channels, 3, 2, True), nn.ModuleList()
        for filters in (variant.width * filters for filters in STAGE_FILTERS):
            if variant.bypassed:
                self.layers.append(FoldedConv2d(channels, filters // 2, 3, 1, True))
                filters = channels + filters // 2
            else:
                self.layers.append(FoldedConv2d(channels, filters, 3, 2, True))
            self.layers += [FoldedConv2d(filters, filters, variant.size, 1, True) for _ in range(variant.depth)]
            channels = filters
        self.hidden, self.last = FoldedConv2d(channels, HEAD_FILTERS, 3, 2, True), nn.Linear(4 * HEAD_FILTERS, 1)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def make_bm(self, group: int) -> None:
        for index, conv in enumerate(self.layers):
            self.layers[index] = conv = BMConv2d.from_float(conv, group, self.variant.signed)  # type: ignore[arg-type]
            conv.rounded = False
            if self.variant.logarithmic:
                register_parametrization(conv, "weight", _Exponential())

    def forward(self, x: Tensor) -> Tensor:
        """The head's hidden map."""
        variant = self.variant
        activate = nn.Identity() if variant.signed else F.relu
        rounded = round_to_codes if variant.classic else nn.Identity()
        x = activate(self.first(x))
        for index, conv in enumerate(self.layers):
            if index % (1 + variant.depth):
                x = rounded(x) + rounded(activate(conv(x))) if variant.residual else activate(conv(x))
            elif variant.bypassed:
                x = torch.cat([pooled := F.max_pool2d(x, 2), activate(conv(pooled))], 1)
            else:
                x = activate(conv(x))
        return self.hidden(rounded(x)).relu()

    def logits(self, hidden: Tensor) -> Tensor:
        return self.last(hidden.flatten(1)).float().flatten()

    def anneal(self, share: float) -> None:
        variant = self.variant
        for conv in self.layers:
            if conv.group == CLASSIC:
                conv.p, conv.soft = variant.last_p**share, share < 1
            else:
                conv.group = GROUP_STEPS[int(share * len(GROUP_STEPS))]


def _optimiser(net: Proxy) -> torch.optim.Optimizer:
    decayed = [p for name, p in net.named_parameters() if name.endswith("weight")]
    others = [p for name, p in net.named_parameters() if not name.endswith("weight")]
    groups = [{"params": decayed, "weight_decay": 0.05}, {"params": others, "weight_decay": 0.0}]
    return torch.optim.AdamW(groups, betas=(0.9, 0.99), fused=True)


def _train(variant: Variant, crops: Tensor, labels: Tensor, steps: int, seed: int, teacher: Proxy | None) -> Proxy:
    torch.manual_seed(seed)
    net, rng = Proxy(variant), np.random.default_rng(seed)
    if variant.classic:
        net.make_bm(GROUP_STEPS[0] if variant.group_steps else CLASSIC)
    optimiser = _optimiser(net)
    with process_group("cpu") as processes:
        for done in np.arange(steps) / steps:
            share = done / variant.annealed if done < variant.annealed else 1
            if variant.classic:
                if share == 1 and net.layers[0].group != CLASSIC:
                    net.make_bm(CLASSIC)
                    optimiser = _optimiser(net)
                net.anneal(share)
            for conv in (net.first, *net.layers, net.hidden):
                conv.frozen = done >= BATCH_NORM_FROZEN
            for setting in optimiser.param_groups:
                setting["lr"] = variant.rate * min(done / WARM_UP + 1 / steps, 1) * (1 - done)
            chosen, (top, left) = rng.integers(len(crops), size=BATCH), rng.integers(2 * MARGIN + 1, size=2)
            x = _view(crops[chosen], top, left, rng.random() < 0.5)
            with processes.autocast():
                hidden = net(x)
                loss = F.binary_cross_entropy_with_logits(net.logits(hidden), labels[chosen])
                if teacher:
                    with torch.no_grad():
                        wanted = teacher(x)
                    loss = loss + map_loss(hidden, wanted)
            loss.backward()
            nn.utils.clip_grad_norm_(net.parameters(), 1, foreach=True)
            optimiser.step()
            optimiser.zero_grad()
    return net.eval()


@torch.no_grad()
def _average_precision(net: Proxy, crops: Tensor, labels: Tensor) -> float:
    logits = torch.cat([net.logits(net(_view(part, MARGIN, MARGIN, False))) for part in crops.split(8 * BATCH)])
    hits = labels[logits.argsort(descending=True)]
    return ((hits.cumsum(0) / torch.arange(1, len(hits) + 1) * hits).sum() / hits.sum()).item()


def compare(args: argparse.Namespace) -> None:
    dataset = read_dataset(args.labels, args.images)
    photos = [dataset.photos[index] for index in np.random.default_rng(0).permutation(len(dataset.photos))]
    held, fitted = (_crops(part, dataset.names.index("person")) for part in (photos[:HELD_OUT], photos[HELD_OUT:]))
    print(f"{len(fitted[1]):,} crops to train on, and {len(held[1]):,} held out, {held[1].mean():.0%} of them people")

    @cache
    def trained(variant: Variant) -> Proxy:
        return _train(variant, *fitted, args.steps, args.seed, trained(twin(variant)) if variant.distilled else None)

    def twin(variant: Variant) -> Variant:
        return Variant(
            False, variant.width, variant.depth, variant.size, residual=variant.residual, bypassed=variant.bypassed
        )

    for name in args.variants or VARIANTS:
        started, variant = time.process_time(), VARIANTS[name]
        scores = [_average_precision(trained(each), *held) for each in (variant, twin(variant))]
        print(
            f"{name:25} AP {scores[0]:.3f}, float twin {scores[1]:.3f}; {time.process_time() - started:.0f} s",
            flush=True,
        )


def main() -> int:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("labels", type=Path)
    parser.add_argument("variants", nargs="*", help=f"any of {', '.join(VARIANTS)} (default: all)")
    parser.add_argument("--images", type=Path, metavar="DIR")
    parser.add_argument("--steps", type=count, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if unknown := set(args.variants) - set(VARIANTS):
        parser.error(f"{min(unknown)!r} is no variant; choose from {', '.join(VARIANTS)}")
    return run_command("benchmarks/classic_proxy.py", lambda: compare(args))


if __name__ == "__main__":
    sys.exit(main())

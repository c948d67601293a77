"""Compile a backbone into a memory image for one engine and one input size."""

from boards.ddr3 import ADDRESS_BITS, WORD_BYTES
from ref_model.backbone import COLOURS, Backbone, chained
from ref_model.layers import PoolLayer
from ref_model.support.errors import LimitError

from ..config import MAX_SIDE, SIDE_MULTIPLE, EngineConfig
from ..instructions import Run
from ..program import LayerWork, MapRegion, Program, Slot
from .schedule import LayerPlan, Schedule
from .steps import LayerSteps, PooledLayer, pair_pixels
from .strips import plan_strips

MEMORY_WORDS = 2**ADDRESS_BITS
_PREFETCH_WORDS = 64  # the engine reads up to this far past a program's end
_MOST_STEPS = 2 ** Run.widths()["steps"] - 1
_SHRINK_ADVICE = "use a smaller input, fewer channels or larger groups"


def _check_fits(words: int, what: str) -> None:
    if words >= MEMORY_WORDS:
        needed, held = (count * WORD_BYTES >> 20 for count in (words, MEMORY_WORDS))
        raise LimitError(f"{what} {needed} MB, past the engine's {held} MB; {_SHRINK_ADVICE}")


def _chain(backbone: Backbone) -> list[tuple[int, PooledLayer]]:
    layers, chain = [wired.layer for wired in backbone.nodes.values()], []
    for node, layer in backbone.numbered():
        after = layers[node + 1] if node + 1 < len(layers) else None
        pool = after.stride if isinstance(after, PoolLayer) and after.size == 2 else 0
        chain.append((node, PooledLayer(**vars(layer), pool=pool)))
    if (
        backbone.nodes != chained(layers)
        or sum(1 + bool(layer.pool) for _, layer in chain) != len(layers)
        or any(layer.activation not in ("leaky", "relu") or layer.size > 3 for _, layer in chain)
    ):
        raise LimitError("the engine runs only chains of ReLU convolutions and 2x2 pools")
    return chain


def _plan_layers(backbone: Backbone, config: EngineConfig, height: int, width: int) -> list[LayerPlan]:
    shapes = {-1: (height, width, COLOURS), **backbone.shapes(height, width)}
    plans, address = [], 0
    for number, (node, layer) in enumerate(_chain(backbone), 1):
        rows, columns, _ = shapes[node - 1]
        if node == 0 and node not in backbone.outputs:
            layer = pair_pixels(layer, config)
            columns = columns * COLOURS // layer.channels
        steps = LayerSteps(layer, config, first=node == 0)
        try:
            if steps.count > _MOST_STEPS:
                raise LimitError(
                    f"its window takes {steps.count:,} steps, past the limit of {_MOST_STEPS:,}; {_SHRINK_ADVICE}"
                )
            layout = plan_strips(layer, steps, rows, columns, config)
            plans.append(LayerPlan(node, layer, rows, columns, steps, layout, address))
            address += steps.blocks * steps.words
            _check_fits(address, "the weights so far take")
        except LimitError as error:
            raise LimitError(f"backbone layer {number}: {error}") from None
    return plans


def compile_program(backbone: Backbone, config: EngineConfig, height: int, width: int, slots: int = 1) -> Program:
    """Memory holds the weights, each slot's instructions, and then frames and maps."""
    if not all(0 < side <= MAX_SIDE and side % SIDE_MULTIPLE == 0 for side in (height, width)):
        raise LimitError(
            f"the engine cannot take a {width}x{height} input; use multiples of {SIDE_MULTIPLE} up to {MAX_SIDE}"
        )
    plans = _plan_layers(backbone, config, height, width)
    shapes = backbone.shapes(height, width)
    stored = sorted({*backbone.outputs, *(plan.node + bool(plan.layer.pool) for plan in plans)})

    def allocate(start: int) -> tuple[list[tuple[int, dict[int, MapRegion]]], int]:
        """Each slot's frame address and maps, and the first word after them."""
        allocations: list[tuple[int, dict[int, MapRegion]]] = []
        for _ in range(slots):
            frame, maps = start, dict(allocations[0][1]) if allocations else {}
            start += height * width * COLOURS // WORD_BYTES
            for node in backbone.outputs if allocations else stored:
                maps[node] = MapRegion(start, shapes[node])
                start += maps[node].words
            allocations.append((frame, maps))
        _check_fits(start, "the model and its maps take")
        return allocations, start

    def schedule(frame: int, maps: dict[int, MapRegion]) -> tuple[Schedule, list[LayerWork]]:
        order, work = Schedule(config, frame, maps), []
        for plan, layer in zip(plans, backbone.layers, strict=True):
            order.add_layer(plan)
            rows, columns, filters = shapes[plan.node]
            work.append(LayerWork(rows * columns * filters * layer.window, order.written))
        _check_fits(order.written, "one frame writes")
        return order, work

    # Addresses do not change a program's length, so a dry run says where the maps can begin.
    first_entry = plans[-1].weights_address + plans[-1].steps.blocks * plans[-1].steps.words
    dry_run, work = schedule(*allocate(first_entry)[0][0])
    length = len(dry_run.instructions()) + _PREFETCH_WORDS
    allocations, end = allocate(first_entry + slots * length)
    programs = [schedule(*each)[0].instructions() for each in allocations]
    try:
        code = [b"".join(each.word() for each in program).ljust(length * WORD_BYTES, b"\0") for program in programs]
    except OverflowError as error:
        raise LimitError(f"the backbone is past the engine's limits: {error}; {_SHRINK_ADVICE}") from None
    return Program(
        config=config,
        image=b"".join([*(plan.steps.image(plan.width, plan.layout.pitch) for plan in plans), *code]),
        slots=tuple(Slot(first_entry + n * length, *each) for n, each in enumerate(allocations)),
        end=end,
        instructions=tuple(programs[0]),
        layers=tuple(work),
    )

from hw.config import EngineConfig
from hw.instructions import Load, Pooling, Run, Store
from ref_model.activations import ACTIVATIONS
from ref_model.layers import FRAME_KERNELS, AddLayer, BMLayer, PoolLayer, UpsampleLayer
from sim.engine.random_cases import random_case


def test_one_array_s_cases_hold_every_kind_of_layer_and_of_instruction():
    cases = [random_case(EngineConfig(pixels=8, weight_depth=64), seed) for seed in range(50)]
    wiring = [wired for case in cases for wired in case.backbone.nodes.values()]
    assert {type(wired.layer) for wired in wiring} == {BMLayer, AddLayer, PoolLayer, UpsampleLayer}
    assert any(len(wired.sources) > 1 and wired.sources[1].start % 4 for wired in wiring)
    layers = [layer for case in cases for layer in case.backbone.layers]
    assert {layer.activation for layer in layers} == set(ACTIVATIONS)
    assert {(layer.size, layer.stride) for layer in layers} == set(FRAME_KERNELS)

    instructions = [each for case in cases for each in case.job.program.instructions]
    loads, runs, stores = ([each for each in instructions if isinstance(each, kind)] for kind in (Load, Run, Store))
    assert {run.beats for run in runs} == {1, 2, 4} and {store.pool for store in stores} == set(Pooling)
    for kind in (loads, runs, stores):
        for flag in (name for name, width in kind[0].widths().items() if width == 1):
            assert {bool(getattr(each, flag)) for each in kind} == {False, True}, flag

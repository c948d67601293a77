"""Finding the activations that exporters spell as several operators, and fusing them with their convolutions."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from numpy.typing import NDArray

from ..activations import LEAKY_SLOPE
from ..graph import Conv, GroupedConv
from ..operators import BINARY, POINTWISE
from .layers import Layer
from .source import Op

_SPELLINGS = {
    "Relu(x)": "relu",
    f"LeakyRelu(x,alpha={LEAKY_SLOPE})": "leaky",
    "Mul(Sigmoid(x),x)": "silu",
    "Swish(x)": "silu",
    "Swish(x,alpha=1)": "silu",
    "Mul(Tanh(Softplus(x)),x)": "mish",
    "Mish(x)": "mish",
    "HardSwish(x)": "hardswish",
    "Mul(HardSigmoid(x,alpha=0.166667,beta=0.5),x)": "hardswish",
    "Mul(HardSigmoid(x,alpha=0.166667),x)": "hardswish",
    "Div(Mul(Clip(Add(3,x),0,6),x),6)": "hardswish",
    "Mul(Div(Clip(Add(3,x),0,6),6),x)": "hardswish",
}
_LONGEST_SPELLING = max(map(len, _SPELLINGS))
_STEPS = (*POINTWISE, *BINARY, "Mish", "Swish")


class _Formula(NamedTuple):
    """A value as a function of ``x``, the sums of a convolution."""

    conv: Layer
    text: str


class Activations:
    """``layers`` and ``constants`` are those of a translation under way, by name."""

    def __init__(self, layers: Mapping[str, Layer], constants: Mapping[str, NDArray]) -> None:
        self._layers, self._constants = layers, constants
        self._formulas: dict[str, list[_Formula]] = {}

    def follow(self, op: Op) -> Layer | None:
        """Given each operator on maps in turn, returns the convolution with its activation when one is complete."""
        if op.kind in ("Identity", "Cast"):
            self._formulas[op.outputs[0]] = self._formulas.get(op.inputs[0], [])
        elif op.kind in _STEPS:
            first_map = next(name for name in op.inputs if name in self._layers)
            spelled = (self._spell(op, conv) for conv, _ in self._readings(first_map))
            self._formulas[op.outputs[0]] = formulas = [formula for formula in spelled if formula]
            for conv, text in formulas:
                if text in _SPELLINGS:
                    assert isinstance(conv.node, Conv | GroupedConv)
                    return replace(conv, node=replace(conv.node, activation=_SPELLINGS[text]))
        return None

    def _readings(self, name: str) -> list[_Formula]:
        """There may be several: ``x + 3`` is folded into its convolution, and so is an ``x`` itself."""
        node = self._layers[name].node
        is_linear = isinstance(node, Conv | GroupedConv) and node.activation == "linear"
        return [_Formula(self._layers[name], "x")] * is_linear + self._formulas.get(name, [])

    def _term(self, name: str, conv: Layer) -> str | None:
        if name in self._layers:
            return next((formula.text for formula in self._readings(name) if formula.conv is conv), None)
        return f"{self._constants[name].item():g}" if name and self._constants[name].size == 1 else None

    def _spell(self, op: Op, conv: Layer) -> _Formula | None:
        terms = [term for name in op.inputs if (term := self._term(name, conv))]
        if len(terms) < len(op.inputs):
            return None
        settings = [f"{key}={value:g}" for key, value in sorted(op.attributes.items())]
        text = f"{op.kind}({','.join([*(sorted(terms) if op.kind in ('Add', 'Mul') else terms), *settings])})"
        return _Formula(conv, text) if len(text) <= _LONGEST_SPELLING else None

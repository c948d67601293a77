"""The host's part of a BM model: from the backbone's codes to the detection scales' maps."""

from collections.abc import Collection

import numpy as np

from ..backbone import Maps
from ..codes import Codes
from ..gates import VALUE_OF_BYTE
from ..graph import Floats
from ..model import MapScale, Model, cellwise_scales
from ..shapes import node_shapes, yolo_nodes
from .boxes import Cells
from .floating import FloatRunner


def map_values(codes: Codes, scale: MapScale) -> Floats:
    """A backbone output, or some of its cells, as the head reads it."""
    values = VALUE_OF_BYTE.take(codes.view(np.uint8).take(scale.order, axis=-1))
    values *= scale.scale
    return values


class Head:
    def __init__(self, model: Model, threads: int | None = None) -> None:
        network, self._scales = model.network, model.scales
        gates = {gate.maps: gate for gate in (model.backbone.gates if model.backbone else ())}
        self._gates = {node: gates[maps] for node, maps in cellwise_scales(model).items() if maps in gates}
        self._gated = {node: FloatRunner(network, gate.maps, (node,), threads) for node, gate in self._gates.items()}
        self._channels = {node: node_shapes(network.graph)[node][2] for node in self._gates}
        inputs = [node for node in model.scales if not any(node in maps for maps in gates)]
        others = [node for node in yolo_nodes(network.graph) if node not in self._gates]
        self._ungated = [FloatRunner(network, inputs, others, threads, whole_maps=True)] if others else []

    def _run(self, runners: Collection[FloatRunner], maps: Maps) -> dict[int, Floats]:
        found: dict[int, Floats] = {}
        for runner in runners:
            found |= runner.run({node: map_values(maps[node], self._scales[node]) for node in runner.inputs})
        return found

    def run(self, maps: Maps) -> dict[int, Floats]:
        """Every cell of every scale, whatever the gates say."""
        return self._run([*self._ungated, *self._gated.values()], maps)

    def candidates(self, maps: Maps, score: float) -> dict[int, Floats | Cells]:
        """What ``find_boxes`` needs for this ``score``. Of a gated map, only the open cells are read."""
        found: dict[int, Floats | Cells] = {**self._run(self._ungated, maps)}
        for node, gate in self._gates.items():
            open_cells = gate.open_cells(maps[gate.node], score)
            rows, columns = np.nonzero(open_cells)
            values = np.empty((0, self._channels[node]), np.float32)
            if len(rows):
                as_one_row = {each: maps[each][None, rows, columns] for each in gate.maps}
                values = self._run([self._gated[node]], as_one_row)[node][0]
            found[node] = Cells(values, rows, columns, (open_cells.shape[0], open_cells.shape[1]))
        return found

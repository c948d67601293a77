"""Run frames again with each mutation live, beside what the sound engine left in their folders."""

import json
import os
from pathlib import Path
from typing import Any

import cocotb
import numpy as np
from cocotb.triggers import SimTimeoutError

from boards.ddr3 import WORD_BYTES
from hw.program import MapRegion

from ..toolchain.runner import SETTINGS
from .frames import run_frame


class _Trial:
    def __init__(self, folder: str, maps: list[dict[str, Any]]) -> None:
        self.folder, self._regions = Path(folder), [MapRegion(**each) for each in maps]
        self.job, self.result = (json.loads(Path(folder, name).read_text()) for name in ("job.json", "result.json"))
        self.job["patience"] = 2 * self.result["cycles"] + 2_000
        self.values = self.read_values()

    def read_values(self) -> bytes:
        dumped, first = (self.folder / "maps.bin").read_bytes(), self.job["memory"]["writable"]
        maps = [
            each.unpack(dumped[(each.address - first) * WORD_BYTES :][: each.words * WORD_BYTES])
            for each in self._regions
        ]
        return np.concatenate(maps, axis=None).tobytes()


async def _catch(dut: Any, trials: list[_Trial]) -> tuple[str, str] | None:
    """The name of the live mutant's ``Fate``, and the evidence, if any trial tells it from the sound engine."""
    for trial in trials:
        os.chdir(trial.folder)
        try:
            result = await run_frame(dut, trial.job)
            assert trial.read_values() == trial.values, "a wrong value"
        except (AssertionError, SimTimeoutError) as failure:
            reason = str(failure).partition("\n")[0] or "a hang"
            return "FAILED", f"case {trial.folder.name}: {reason}"
        if result != trial.result:
            return "TIMING", f"case {trial.folder.name}: other counts"
    return None


@cocotb.test()
async def mutants(dut: Any) -> None:
    settings, report = json.loads(os.environ[SETTINGS]), Path("caught.json").resolve()
    trials = sorted((_Trial(*each) for each in settings["trials"].items()), key=lambda trial: trial.result["cycles"])
    await _catch(dut, trials[:1])  # the run after power-up takes other cycles than its repeats
    caught = []
    for number in settings["mutations"]:
        dut.mutation.value = number
        if found := await _catch(dut, trials):
            caught.append((number, *found))
    dut.mutation.value = 0
    assert not await _catch(dut, trials), "the sound engine does not repeat itself, so no catch can be trusted"
    report.write_text(json.dumps(caught))

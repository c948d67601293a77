import subprocess
from pathlib import Path

import pytest

from hw.flows.synthesis import run_yosys
from tests.sim.bitstream.chip import Chip, flip_a_lut_bit
from tests.sim.bitstream.comparison import OUTPUTS, wrong_outputs
from tests.xc7_tools import installed_tools

PART = "xc7a35tcsg324-1"
SAMPLER = Path(__file__).with_name("sampler.v").read_text()
SUM, WHOLE_1, WHOLE_9 = 5, 16, 18  # the outputs that watch the adder, and RAMB36s of those widths


def route_with_nextpnr(source, chip, folder):
    (folder / "sampler.v").write_text(source)
    script = ["read_verilog sampler.v", "synth_xilinx -family xc7 -nodsp -flatten -top sampler", "opt_clean -purge"]
    run_yosys([*script, "write_json -noscopeinfo sampler.json"], folder)
    (folder / "pins.xdc").write_text(
        "".join(
            f"set_property {setting} [get_ports {{{pin.port}}}]\n"
            for pin in chip.pins()
            for setting in (f"LOC {pin.site}", "IOSTANDARD LVCMOS33")
        )
    )
    tools = installed_tools()
    command = [*tools.nextpnr_command(PART, "pins.xdc", "sampler.fasm"), "--json", "sampler.json", "-q"]
    subprocess.run(command, cwd=folder, env=tools.environment(), check=True, timeout=900)
    return folder / "sampler.fasm"


@pytest.fixture
def chip():
    return Chip.with_ports(PART, ["clk"], {"i": 32}, {"o": OUTPUTS})


def test_our_flow_gives_the_logic_of_the_source_and_one_wrong_lut_bit_shows(chip, tmp_path, monkeypatch):
    monkeypatch.setattr("hw.flows.xc7.flow._CROWDED", 0)  # so that neighbours share LUTs too
    source = f"`define OUR_FLOW\n{SAMPLER}"
    bitstream = chip.assemble(chip.route({"sampler.v": source}, "sampler", {"clk": 50}, tmp_path))
    right = chip.recover(bitstream, "right")
    flipped = chip.recover(chip.altered(bitstream, "flipped", flip_a_lut_bit(right["right.v"], f"o[{SUM}]")), "flipped")
    wrong = wrong_outputs(source, {"right": right, "flipped": flipped}, tmp_path)
    assert wrong["right"] == [] and SUM in wrong["flipped"]


@pytest.mark.long
def test_the_recovery_agrees_with_nextpnr_but_for_its_known_faults(chip, tmp_path):
    """Its packer and FASM writer are not ours, and use parts of a slice that ours do not."""
    bitstream = chip.assemble(route_with_nextpnr(SAMPLER, chip, tmp_path))
    wrong = wrong_outputs(SAMPLER, {"routed": chip.recover(bitstream, "routed")}, tmp_path)
    assert set(wrong["routed"]) <= {WHOLE_1, WHOLE_9}

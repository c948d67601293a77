import json

import pytest

from hw.config import SMALLEST
from hw.flows.synthesis import run_yosys
from sim.engine.random_cases import random_case
from sim.toolchain.formal import Verdict, decide
from sim.verify.__main__ import main
from sim.verify.coverage import read_coverage
from sim.verify.mutations import Fate, changes_nothing, hunt, mutated_simulator
from sim.verify.networks import SHAPES


def test_a_slice_of_the_command(tmp_path, capsys):
    report = tmp_path / "report.json"
    assert main(["--only", "networks", "--shapes", "1", "--cases", "2", "--jobs", "1", "--report", str(report)]) == 0
    assert "2 networks on 1 arrays" in capsys.readouterr().out
    assert json.loads(report.read_text())["networks"][0]["values"] > 0
    assert len(set(SHAPES)) == 22


def test_a_report_replaces_no_file_of_the_users(tmp_path, capsys):
    (report := tmp_path / "notes.json").write_text("mine")
    assert main(["--only", "networks", "--shapes", "1", "--cases", "1", "--report", str(report)]) == 2
    out, error = capsys.readouterr()
    assert not out and "--overwrite" in error and report.read_text() == "mine"


def test_coverage_counts_the_engine_and_not_its_rig(tmp_path):
    (tmp_path / "rig.v").write_text("if (a) b = 1;\n  if (\\$auto$verilog_backend.cc:25:dump_module$2 ) begin end\n")
    points = [
        ("v_line/rig.engine.core", 1, 5),
        ("v_branch/bm_unit", 1, 0),
        ("v_branch/bm_unit", 2, 0),
        ("v_line/rig.memory", 1, 0),
        ("v_toggle/rig.engine", 1, 2),
    ]
    text = "".join("C '\x01f\x02rig.v\x01page\x02{}\x01l\x02{}\x01o\x02if' {}\n".format(*each) for each in points)
    coverage = read_coverage(text, tmp_path)
    assert coverage.points == {"line": 2, "placeholder": 1, "toggle": 1}
    assert (coverage.share("line"), coverage.share("toggle"), coverage.share("placeholder")) == (0.5, 1, 0)


def test_only_a_fault_that_can_never_show_is_proved_harmless(tmp_path):
    (tmp_path / "ten.v").write_text(
        "module ten(input clk, output last); reg [4:0] n = 0; assign last = n == 9;"
        "always @(posedge clk) n <= last ? 0 : n + 1; endmodule"
    )
    run_yosys(["read_verilog ten.v", "proc", "write_rtlil ten.il", "mutate -list 999 -o list t:$dff"], tmp_path)
    listed = (tmp_path / "list").read_text().splitlines()

    def harmless(bit):
        (command,) = (line for line in listed if "const0" in line and f"-port D -portbit {bit} " in line)
        return changes_nothing(command, tmp_path / "ten.il")

    assert harmless(4) and not harmless(3)


def test_a_proof_that_runs_out_of_time_is_stopped_and_proves_nothing(tmp_path):
    (tmp_path / "claim.v").write_text("module claim(output alarm); assign alarm = 0; endmodule")
    assert decide(["read_verilog claim.v"], "alarm", tmp_path, seconds=0) is Verdict.UNKNOWN


@pytest.mark.long
def test_planted_faults_are_caught():
    mutants = hunt(mutated_simulator(SMALLEST, 8, seed=1), [random_case(SMALLEST, seed) for seed in range(10)])
    assert len(mutants) == 8 and sum(mutant.fate is Fate.FAILED for mutant in mutants) >= 6

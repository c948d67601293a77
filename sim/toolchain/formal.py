"""Prove that a property holds in every reachable state, with Yosys and the model checker of the ABC inside it."""

import re
import subprocess
import tempfile
from collections.abc import Sequence
from enum import Enum
from pathlib import Path
from typing import Any

from amaranth import Cat, Fragment, Module, Signal, Value
from amaranth.back import rtlil
from amaranth.lib import wiring

from hw.engine.pipeline import delayed
from hw.flows.synthesis import run_yosys

TOP = "claim"
# A clock becomes an enable, so that a free one may tick in any order against the others, or together with them.
_CLOCKS_AS_ENABLES = """
module \\$dff (input CLK, input [WIDTH-1:0] D, output [WIDTH-1:0] Q);
  parameter WIDTH = 1, CLK_POLARITY = 1;
  \\$ff #(.WIDTH(WIDTH)) _TECHMAP_REPLACE_ (.D(CLK == CLK_POLARITY ? D : Q), .Q(Q));
endmodule
"""
# Yosys hands ABC only flip-flops that have a clock. ABC never looks at it.
_ANY_CLOCK = "module \\$_FF_ (input D, output Q); \\$_DFF_P_ _TECHMAP_REPLACE_ (.C(1'b0), .D(D), .Q(Q)); endmodule\n"


class Verdict(Enum):
    PROVED = "UNSAT"
    REFUTED = "SAT"
    UNKNOWN = "UNK"  # out of time
    VACUOUS = "vacuous"


def decide(
    loading: Sequence[str], alarm: str, folder: Path, *, free_clocks: bool = False, depth: int = 1, seconds: int = 300
) -> Verdict:
    """Can the output ``alarm`` ever rise, in the module ``claim`` that the Yosys commands ``loading`` make?

    Registers start at their initial values, or at any value if they have none. Every input is free in every step.
    The first induction looks ``depth`` clocks back, which settles a pipeline of that length at once.
    """
    verdict = folder / "verdict.txt"
    verdict.unlink(missing_ok=True)
    (folder / "enables.v").write_text(_CLOCKS_AS_ENABLES)
    (folder / "clock.v").write_text(_ANY_CLOCK)
    # Merge the signals that induction shows equal, then try induction and property-directed reachability on the rest.
    steps = [
        "undc",
        "strash",
        "zero",
        f"scorr -F {depth} -C 100000",
        f"dprove -b -r -m -j -T {seconds}",
        f"write_status {verdict.name}",
    ]
    (folder / "prove.abc").write_text("\n".join(steps) + "\n")
    script = [
        *loading,
        f"hierarchy -check -top {TOP}",
        "setattr -unset keep_hierarchy -unset keep",
        "setattr -mod -unset keep_hierarchy",
        "proc -norom",
        "flatten -wb",
        f"delete -output {TOP}/o:* {TOP}/{alarm} %d",
        f"select -assert-count 1 {TOP}/o:*",
        "opt_clean -purge",
        "memory_collect",
        "memory_map",
        "async2sync",
        "dffunmap",
        "techmap -map enables.v" if free_clocks else "formalff -clk2ff",
        "setundef -undriven -anyseq",
        "opt_expr -keepdc -mux_bool",
        "opt_clean",
        "aigmap",
        "techmap",
        "opt_clean -purge",
        "techmap -map clock.v",
        "abc -dff -script prove.abc",
    ]
    try:
        log = run_yosys(script, folder, "proof", limit_seconds=seconds)
    except subprocess.TimeoutExpired:  # ABC's own limit binds only its last step
        return Verdict.UNKNOWN
    if log.count("Extracting gate netlist") != 1:
        raise RuntimeError(f"ABC was not given the design in one piece; see {folder / 'proof.log'}")
    return Verdict(re.findall(r"snl_(\w+)", verdict.read_text())[0])


class Claim:
    """Blocks, what their surroundings promise, and what is then claimed of them.

    Each input of a block that ``m`` does not drive is free, and so is the reset.
    """

    def __init__(self, **blocks: wiring.Component) -> None:
        self.m = Module()
        self._ports: list[Value] = []
        self._promises: list[Value] = []
        self._fragments = {name: Fragment.get(block, None) for name, block in blocks.items()}
        for name, block in blocks.items():
            self.m.submodules[name] = self._fragments[name]
            members = block.signature.flatten(block)
            self._ports += [Value.cast(value) for _, member, value in members if member.flow == wiring.In]

    def inner(self, block: str, submodule: str) -> Any:
        """A block's part, for claims about it that make the others inductive."""
        return self._fragments[block].find_subfragment(submodule).origins[0]

    def narrow(self, *inputs: Any) -> None:
        """Leave only the lowest bit of each free, for data that is merely carried."""
        for value in map(Value.cast, inputs):
            self._ports.append(bit := Signal())
            self.m.d.comb += value.eq(bit)

    def past(self, value: Any, clocks: int = 1, *, reset: bool = True) -> Any:
        """``value`` so many clocks ago. It is 0 at first, and with ``reset`` after a reset too."""
        return delayed(self.m, value, clocks, reset=reset)

    def count(self, up: Value, down: Value | int = 0, *, width: int) -> Signal:
        counter = Signal(width)
        self.m.d.sync += counter.eq(counter + up - down)
        return counter

    def holds_still(self, stream: Any) -> Value:
        """The rule of a stream: what is offered stays offered, unchanged, until it is taken."""
        payload = Value.cast(stream.payload)
        waited, offered = Signal(), Signal(len(payload))
        self.m.d.sync += [waited.eq(stream.valid & ~stream.ready), offered.eq(payload)]
        return ~waited | (stream.valid & (payload == offered))

    def assume(self, *promises: Value) -> None:
        self._promises += promises

    def check(
        self, *claims: Value, reaching: Value | None = None, depth: int = 1, libraries: Sequence[str] = ()
    ) -> Verdict:
        """Whether the claims are true for as long as the promises are kept. ``libraries`` is Verilog that it needs.

        A proof says nothing if its promises rule out all that matters, so they must leave a way to ``reaching``.
        """
        m, kept = self.m, Signal(init=1, reset_less=True)
        still_kept, broken, reached = kept & Cat(self._promises).all(), Signal(name="broken"), Signal(name="reached")
        m.d.sync += kept.eq(still_kept)
        m.d.comb += [
            broken.eq(still_kept & ~Cat(claims).all()),
            reached.eq(0 if reaching is None else still_kept & reaching),
        ]
        inputs = [(f"free{n}", port, None) for n, port in enumerate(self._ports) if isinstance(port, Signal)]
        with tempfile.TemporaryDirectory(prefix="bmyolo-") as scratch:
            folder, loading = Path(scratch), ["read_rtlil claim.il", "read_verilog libraries.v"]
            (folder / "claim.il").write_text(rtlil.convert(m, TOP, ports=[*inputs, broken, reached], emit_src=False))
            (folder / "libraries.v").write_text("\n".join(libraries))
            verdict = decide(loading, broken.name, folder, depth=depth)
            if verdict is Verdict.PROVED and reaching is not None:
                return verdict if decide(loading, reached.name, folder) is Verdict.REFUTED else Verdict.VACUOUS
            return verdict

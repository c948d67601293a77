"""Mutants that change a signal inside the engine, but for a reason outside their block nothing that it gives out.

These are arguments, not proofs. Each lapses when the logic at its site changes.
To add one, copy the site that ``python -m sim.verify`` prints under a survivor.
"""

from .sites import Site

WAIVERS = {
    Site("rig.engine", "inv $dff Q[1]", drives="core.writer.bursting", formula="c23b49dc"): (
        "The count of quiet clocks then reads 2, 1, 0, 3, 6, 5, 4, 7 and so on. Every fourth value is still right, and "
        "only 15 is ever looked for."
    ),
}

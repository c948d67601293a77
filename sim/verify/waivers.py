"""Mutants that change a signal inside the engine, but for a reason outside their block nothing that it gives out.

These are arguments, not proofs. Each lapses when the logic at its site changes.
To add one, copy the site that ``python -m sim.verify`` prints under a survivor.
"""

from .sites import Site

WAIVERS: dict[Site, str] = {}

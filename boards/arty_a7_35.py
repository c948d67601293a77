"""Digilent Arty A7-35T: the same board with a smaller chip."""

from dataclasses import replace

from boards import arty_a7

BOARD = replace(
    arty_a7.BOARD,
    name="arty_a7_35",
    platform="amaranth_boards.arty_a7:ArtyA7_35Platform",
    part="xc7a35ticsg324-1L",
    engine={"pixels": 8, "filters": 8},
    loader="arty_a7_35t",
    capacity={"lut": 20_800, "ff": 41_600, "bram36": 50},
)

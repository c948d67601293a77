"""LambdaConcept ECPIX-5, 85F."""

from boards.board import Board

# There is no reset button: amaranth-boards and LiteX-Boards give it different pins.
BOARD = Board(
    name="ecpix5",
    platform="amaranth_boards.ecpix5:ECPIX585Platform",
    shell="boards.ecp5:Ecp5Shell",
    part="--um5g-85k --package CABGA554 --speed 8",
    system_mhz=75,
    array_mhz=112.5,
    engine={"pixels": 12, "filters": 8},
    ethernet_mbit=1000,
    memory_chip="MT41K256M16",
    leds=tuple(("rgb_led", number) for number in range(4)),
    loader="ecpix5",
    capacity={"lut": 83_640, "ff": 83_640, "bram36": 104},
    pin_attributes={"eth_rgmii_0__rx_data__io": {"PULLMODE": "UP"}},  # the PHY reads its mode from these at reset
)

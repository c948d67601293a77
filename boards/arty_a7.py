"""Digilent Arty A7-100T."""

from boards.board import Board

_TERMINATED = {"IN_TERM": "UNTUNED_SPLIT_40"}
_UP, _DOWN = {"PULLTYPE": "PULLUP"}, {"PULLTYPE": "PULLDOWN"}  # the form that Vivado and nextpnr both read

# The DP83848 reads its settings from these pins at every reset. Each is pulled the way that the PHY pulls it itself.
_PHY_STRAPS = {
    "eth_mii_0__col__io": _UP,  # bit 0 of its address; at address 0 it cuts itself off from the MII
    "eth_mii_0__rx_data__io": _DOWN,  # bits 1 to 4
    "eth_mii_0__rx_dv__io": _DOWN,  # MII, not RMII
    "eth_mii_0__rx_er__io": _UP,  # either kind of cable works
    "eth_mii_0__crs__io": _UP,  # its LEDs' mode
}

BOARD = Board(
    name="arty_a7",
    platform="amaranth_boards.arty_a7:ArtyA7_100Platform",
    shell="boards.artix7:Artix7Shell",
    part="xc7a100tcsg324-1",
    system_mhz=100,
    array_mhz=175,
    engine={"pixels": 20, "filters": 16},
    ethernet_mbit=100,
    memory_chip="MT41K128M16",
    leds=tuple(("led", number) for number in range(4)),
    loader="arty_a7_100t",
    capacity={"lut": 63_400, "ff": 126_800, "bram36": 135},
    # BTN0. Jumper JP2 joins the red RESET button's pin to the serial port's DTR, which opening the port asserts.
    reset_button="button",
    pin_attributes={"ddr3_0__dqs__p": _TERMINATED, "ddr3_0__dqs__n": _TERMINATED, **_PHY_STRAPS},
    constraints=(
        "set_property INTERNAL_VREF 0.675 [get_iobanks 34]",
        "set_property CFGBVS VCCO [current_design]",
        "set_property CONFIG_VOLTAGE 3.3 [current_design]",
    ),
)

from hw.design import Pin
from hw.flows.xc7.swapped_pads import swapped_pairs
from hw.flows.xray import database

PACKAGE_PINS = [
    database.Pin("R5", "34", "IOB_X1Y11", "RIOB33_X43Y11", 1, "IO_L19N"),
    database.Pin("R6", "34", "IOB_X1Y12", "RIOB33_X43Y11", 0, "IO_L19P"),
    database.Pin("V6", "34", "IOB_X1Y9", "RIOB33_X43Y9", 1, "IO_L20N"),
    database.Pin("V7", "34", "IOB_X1Y10", "RIOB33_X43Y9", 0, "IO_L20P"),
]
PINS = [Pin("a", "V6", {"SLEW": "FAST"}), Pin("b", "V7", {}), Pin("c", "R5", {})]
FASM = """\
RIOB33_X43Y9.IOB_Y{pad}.PULLTYPE.PULLUP
RIOB33_X43Y9.OUT_DIFF

RIOI3_X43Y9.OLOGIC_Y{pad}.OSERDES.IN_USE

RIOI3_X43Y9.ILOGIC_Y{other}.ISERDES.IN_USE

RIOB33_X43Y11.IOB_Y0.PULLTYPE.NONE

RIOI3_X43Y9.OLOGIC_Y1.OMUX.D1
RIOI3_X43Y9.IOI_OLOGIC1_D1.IOI_IMUX34_0
"""


def test_a_misnamed_pair_changes_places_and_its_cells_settings_change_back():
    swapped = swapped_pairs(["IOB_X1Y9", "IOB_X1Y12"], PACKAGE_PINS)
    assert swapped.exchange(PINS) == [Pin("a", "V7", {"SLEW": "FAST"}), Pin("b", "V6", {}), Pin("c", "R5", {})]
    assert swapped.restore(FASM.format(pad=0, other=1)) == FASM.format(pad=1, other=0)


def test_a_chip_database_that_is_right_is_left_alone():
    swapped, fasm = swapped_pairs(["IOB_X1Y10", "IOB_X1Y12"], PACKAGE_PINS), FASM.format(pad=0, other=1)
    assert (swapped.exchange(PINS), swapped.restore(fasm)) == (PINS, fasm)

import pytest

from hw.flows.xray.bitstream import assemble, check_readback, fasm_frames, read_frames
from hw.flows.xray.database import Database
from hw.flows.xray.frames import Frames
from ref_model.support.errors import UserError

PART = "xc7a35ticsg324-1L"
LUT = "CLBLL_L_X2Y102.SLICEL_X0.ALUT.INIT[63:0] = 64'hdeadbeef01234567"
STEPDOWN = "LVCMOS12_LVCMOS15_LVCMOS18_SSTL135_SSTL15.STEPDOWN"
# As nextpnr writes a plain output on pin D10.
OUTPUT = [
    "LIOB33_X0Y111.IOB_Y1.LVCMOS33_LVTTL.DRIVE.I12_I8",
    "LIOB33_X0Y111.IOB_Y1.LVCMOS12_LVCMOS15_LVCMOS18_LVCMOS25_LVCMOS33_LVTTL_SSTL135_SSTL15.SLEW.SLOW",
    "LIOB33_X0Y111.IOB_Y1.PULLTYPE.NONE",
    "LIOI3_X0Y111.OLOGIC_Y1.OMUX.D1",
    "LIOI3_X0Y111.OLOGIC_Y1.OQUSED",
    "LIOI3_X0Y111.OLOGIC_Y1.OSERDES.DATA_RATE_TQ.BUF",
    "LIOI3_X0Y111.IOI_OLOGIC1_D1.IOI_IMUX34_0",
]


@pytest.fixture(scope="module")
def database(tools):
    return Database(tools.database, PART)


@pytest.fixture
def frames_of(database, tmp_path):
    def frames(*lines):
        (tmp_path / "design.fasm").write_text("\n".join(lines))
        return fasm_frames(tmp_path / "design.fasm", database)

    return frames


def tile_bits(frames, database, name):
    """Without the first 26 frames, which belong to the switch box beside the tile."""
    return [frames.read(window) >> 26 * 32 * window.words for window in database.tiles[name].windows]


def test_an_output_and_the_unused_pudc_pin_have_the_bits_that_vivado_gives_them(frames_of, database, tools):
    vivado = read_frames(tools.database / "harness/arty-a7/uart/design.bit", database, tools)
    ours = frames_of(*OUTPUT)
    for tile in ("LIOB33_X0Y111", "LIOI3_X0Y111", database.pins["L15"].tile):
        assert tile_bits(ours, database, tile) == tile_bits(vivado, database, tile) != [0]


def test_a_pudc_pin_in_use_is_left_alone(frames_of, database):
    assert frames_of(f"{database.pins['L15'].tile}.IOB_Y0.PULLTYPE.PULLDOWN").used_addresses() == []


def test_single_tiles_keep_to_their_own_words_at_either_end_of_a_bank(frames_of):
    ours = frames_of("RIOB33_SING_X43Y0.IOB_Y0.PULLTYPE.NONE", "RIOB33_SING_X43Y49.IOB_Y1.PULLTYPE.NONE")
    # In a full tile these are bit 94 of frame 38, and bit 33 of frame 39.
    found = [
        (address % 128, word, bit) for address, word, bit in ours.differences(frames_of(LUT.partition("=")[0] + "=0"))
    ]
    assert found == [(38, 0, 30), (39, 100, 1)]


def test_one_low_voltage_pin_steps_down_its_whole_bank_and_no_other(frames_of, database):
    ours = frames_of(f"RIOB33_X43Y1.IOB_Y0.{STEPDOWN}")
    stepped = {pin.tile for pin in database.pins.values() if any(tile_bits(ours, database, pin.tile))}
    assert stepped == {pin.tile for pin in database.pins.values() if pin.bank == "34" or pin.name == "L15"}
    assert [
        bank
        for bank, tile in database.bank_tiles.items()
        if tile in database.tiles and any(tile_bits(ours, database, tile))
    ] == ["34"]


@pytest.mark.parametrize(
    "lines, message",
    [
        (["CLBLL_L_X2Y102.SLICEL_X0.WISH"], "no bits for CLBLL_L_X2Y102.SLICEL_X0.WISH"),
        (["CLBLL_L_X2Y102.SLICEL_X0.ALUT.INIT[64]"], "no bits for .*ALUT.INIT"),
        (["RIOB33_SING_X43Y0.IOB_Y1.PULLTYPE.NONE"], "no bits for RIOB33_SING_X43Y0.IOB_Y1"),
        (["CLBLL_L_X2Y999.SLICEL_X0.FFSYNC"], "no tile CLBLL_L_X2Y999"),
        ([f"CLBLL_L_X2Y102.SLICEL_X0.AFFMUX.{name}" for name in ("AX", "O6")], "AFFMUX.AX conflicts with .*AFFMUX.O6"),
    ],
)
def test_unknown_and_conflicting_features_are_refused(frames_of, lines, message):
    with pytest.raises(UserError, match=message):
        frames_of(*lines)


def test_the_readback_passes_and_catches_one_flipped_bit(tools, database, tmp_path):
    folder = tmp_path / "my design"
    folder.mkdir()
    fasm, bit = folder / "a.fasm", folder / "a.bit"
    fasm.write_text("\n".join([LUT, *OUTPUT, "BRAM_L_X6Y0.RAMB18_Y1.INIT_3F[255:224] = 32'hffffffff"]))
    assemble(fasm, database, tools, bit)
    frames = fasm_frames(fasm, database)
    assert len(list(read_frames(bit, database, tools).differences(Frames()))) > 64
    contents = bytearray(bit.read_bytes())
    contents[len(contents) // 2] ^= 4
    bit.write_bytes(contents)
    with pytest.raises(UserError, match=r"a\.bit differs from its FASM at frame 0x"):
        check_readback(frames, database, tools, bit)
    with pytest.raises(UserError, match="does not appear to be for this part"):
        check_readback(frames, Database(tools.database, "xc7a100tcsg324-1"), tools, bit)

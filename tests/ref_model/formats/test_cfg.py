import pytest

from ref_model.formats.cfg import parse_cfg, read_cfg
from ref_model.graph import Conv, DistanceYolo, MaxPool, Route, Upsample, Yolo
from ref_model.support.errors import UserError
from tests.samples import CFG, small_graph


def test_sections_become_nodes():
    graph = small_graph()
    assert (graph.width, graph.height) == (96, 64)
    assert graph.nodes[:2] == (Conv(8, 3, 2), MaxPool(2, 2))
    assert graph.nodes[5:10] == (
        Conv(14, 1, 1, "linear", batch_norm=False),
        Yolo(((10, 14), (23, 27), (37, 58)), (1, 2), 2, ignore_threshold=0.5),
        Route((4,)),
        Upsample(2),
        Route((8, 2)),
    )


SAVED_FORMS = {
    "crlf": CFG.replace("\n", "\r\n"),
    "cr": CFG.replace("\n", "\r"),
    "bom": "\ufeff" + CFG,
    "trailing comments": CFG.replace("\n", " # a = [b]\n"),
    "semicolon comments": "; made by hand\n" + CFG,
    "no blank lines": CFG.replace("\n\n", "\n").rstrip(),
    "spaces and tabs": CFG.replace("=", "\t= ").replace("\n", " \u00a0\n  "),
    "upper case": CFG.upper(),
    "repeated equal keys": CFG.replace("pad=1", "pad=1\npad = 1"),
    "repeated training keys": CFG.replace("batch=64", "batch=64\nbatch=1"),
    "training keys": CFG.replace("batch=64", "max_epochs=300\ntrack=1\ntime_steps=4\ncontrastive=1\ninputs=18432")
    .replace("pad=1", "pad=1\nassisted_excitation=4000\ngrad_centr=1\ndontsave=1\ndontload=0\ncoordconv=0")
    .replace("num=3", "num=3\nmap=data/coco9k.map\ntrack_history_size=5"),
    "cross-iteration batch norm": CFG.replace("batch_normalize=1", "cbn=1"),
    "absolute routes": CFG.replace("layers=-3", "layers=4").replace("layers=-1,2", "layers=8,-7"),
    "trailing commas": CFG.replace("37,58", "37,58,"),
    "short section names": CFG.replace("[convolutional]", "[conv]").replace("[maxpool]", "[max]"),
    "spelt-out defaults": CFG.replace("pad=1", "pad=1\ngroups=1\ndilation=1"),
    "explicit padding": CFG.replace("size=3\nstride=2\npad=1", "size=3\nstride=2\npadding=1"),
    "1x1 without pad": CFG.replace("size=1\nstride=1\npad=1", "size=1"),
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_a_file_as_people_save_it_gives_the_clean_graph(form, tmp_path):
    assert SAVED_FORMS[form] != CFG
    (tmp_path / "a.cfg").write_bytes(SAVED_FORMS[form].encode())
    assert read_cfg(tmp_path / "a.cfg").graph == small_graph()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[upsample]", "[reorg]", r"line 55: section \[reorg\] is not implemented; use only convolutional"),
        ("filters=8", "filters=8\nfilters=9", "line 10: filters has another value on line 9"),
        ("filters=8", "filter=8", r"line 7: \[convolutional\] has no filters"),
        ("filters=8", "filters=eight", "line 9: filters=eight must be a whole number"),
        ("filters=8", "filters 8", "line 9: expected .* not 'filters 8'"),
        ("filters=8", "filters=8\ngroups=2", "line 10: groups=2 is not implemented"),
        ("filters=8", "filters=8\ndilation=2", "line 10: dilation=2 is not implemented"),
        ("filters=8", "filters=8\nstride_x=1", "line 10: stride_x=1 is not implemented"),
        ("filters=8", "filters=8\nshare_index=1", "line 10: .* option share_index is not implemented"),
        *(
            ("filters=8", f"filters=8\n{key}=1", f"line 10: {key}=1 is not implemented")
            for key in ("dontload", "dontloadscales", "numload", "coordconv", "sway", "rotate", "stretch", "xnor")
        ),
        ("[maxpool]", "[maxpool]\nmaxpool_zero_nonmax=1", "maxpool_zero_nonmax=1 is not implemented"),
        ("activation=leaky", "activation=selu", r"line 7 \(layer 0\): activation=selu is not implemented"),
        ("activation=leaky", "", "activation=logistic is not implemented"),
        ("pad=1", "pad=0", "line 7: size=3 with padding 0 is not implemented"),
        ("[maxpool]", "[maxpool]\npadding=0", "padding=0 is not implemented"),
        ("[upsample]", "[upsample]\nscale=2", "scale=2 is not implemented"),
        ("[upsample]\nstride=2", "[shortcut]\nfrom=2", "adds maps of different shapes, 6x4x10 and 12x8x12"),
        ("[upsample]\nstride=2", "[shortcut]\nfrom=4\nactivation=leaky", "activation=leaky is not implemented"),
        ("num=3", "num=3\nnew_coords=1", "new_coords=1 is not implemented"),
        ("num=3", "num=3\nnms_kind=cornersnms", "nms_kind=cornersnms .* is not implemented"),
        ("num=3", "num=4", "num=4 needs 8 numbers in anchors, not 6"),
        ("mask=1,2", "mask=1,3", "mask=1,3 must pick from anchors 0..2"),
        ("classes=2", "classes=3", r"line 46 \(layer 6\): classes=3 with 2 anchors needs filters=16 .* has 14"),
        ("channels=3", "channels=1", "line 5: channels=1 is not implemented"),
        ("width=96", "width=100", "100x64 is no multiple of 32; use 96x64"),
        ("width=96", "width=32000", "each side must be in 32..4096"),
        ("filters=12", "filters=4000000", "weights by here, past the limit"),
        ("[upsample]", "[upsample]\nstride=32\n[upsample]\nstride=32\n" * 2 + "[upsample]", "values in the maps"),
        ("layers=-3", "layers=9", r"it reads layers \[9\]; they must be among 0..6"),
        ("layers=-3", "layers=-8", "they must be among 0..6"),
        ("layers=-3", "layers=-1", r"reads a \[yolo\] layer's output"),
        ("layers=-3", "layers=-3\ngroups=3", "has no part 0 of 3"),
        ("layers=-1,2", "layers=-1,0", "joins maps of different sizes"),
        ("[net]", "<html>", r"line 1: expected \[net\]"),
        (CFG, "", r"does not start with \[net\]"),
        (CFG[CFG.index("[yolo]") :], "", r"no \[yolo\] layer"),
    ],
    ids=lambda text: text[:24],
)
def test_a_fault_is_named(old, new, message):
    with pytest.raises(UserError, match=f"^a.cfg.*{message}"):
        parse_cfg(CFG.replace(old, new, 1), "a.cfg")


def test_options_that_change_the_result_are_kept():
    assert parse_cfg(CFG.replace("batch=64", "letter_box=1")).letterbox
    for kind, exponent in (("greedynms", 0.6), ("diounms", 0.9)):
        last = parse_cfg(CFG + f"scale_x_y=1.05\nnms_kind={kind}\nbeta_nms=0.9").graph.nodes[-1]
        assert isinstance(last, DistanceYolo)
        assert (last.scale_xy, last.exponent) == (1.05, exponent)


def test_a_binary_or_huge_file_is_refused(tmp_path):
    for contents, message in ((CFG.encode("utf-16"), "not UTF-8"), (bytes(2_000_000), "past the limit")):
        (tmp_path / "a.cfg").write_bytes(contents)
        with pytest.raises(UserError, match=message):
            read_cfg(tmp_path / "a.cfg")

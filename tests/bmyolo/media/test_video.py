import threading
from fractions import Fraction

import av
import numpy as np
import pytest

from bmyolo.media.newest import newest
from bmyolo.media.video import VideoWriter, camera_device, read_camera, read_video, stated_frames
from ref_model.support.errors import UserError
from tests.samples import photo, write_video


@pytest.mark.parametrize("name", ["a.mp4", "b c.MKV", "concat:a.avi"])
def test_frames_and_times(name, tmp_path):
    frames = list(read_video(write_video(tmp_path / name)))
    assert [moment.number for _, moment in frames] == list(range(6))
    assert [moment.seconds for _, moment in frames] == pytest.approx(np.arange(6) / 10)
    assert np.array_equal(frames[2][0], np.roll(np.asarray(photo()), 10, axis=1))


def test_a_tag_that_is_not_utf_8_does_no_harm(tmp_path):
    path = write_video(tmp_path / "a.avi")
    assert b"Lavf" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"Lavf", b"Caf\xe9"))
    assert len([*read_video(path)]) == 6


def encode(path, pixels, codec="libx264", pixel_format="yuv420p", display=None, spoilt=()):
    """At 10 frames a second. H.264 has reordered frames, and a key frame every ten."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 10, {"g": "10", "bf": "2", "b_strategy": "0"} if "264" in codec else {})
        stream.cctx.height, stream.cctx.width, stream.cctx.pix_fmt = *pixels[0].shape[:2], pixel_format
        if display:
            stream.set_display_rotation(*display)
        frames = [av.VideoFrame.from_ndarray(each, "rgb24" if each.ndim == 3 else "gray16le") for each in pixels]
        for number, packet in enumerate(packet for frame in [*frames, None] for packet in stream.encode(frame)):
            if number in spoilt:
                packet.update(b"\0\0\1\x65".ljust(packet.size, b"\0"))
            container.mux(packet)
    return path


SLIDING = [np.roll(np.asarray(photo()), number, axis=1) for number in range(20)]


def times(path):
    return [moment.seconds for _, moment in read_video(path)]


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_all_eight_display_matrices(turns, mirrored, tmp_path):
    path = encode(tmp_path / "a.mov", SLIDING[:1], "png", "rgb24", display=(90 * turns, mirrored))
    [(image, _)] = read_video(path)
    turned = np.rot90(SLIDING[0], turns)
    assert np.array_equal(image, np.fliplr(turned) if mirrored else turned)


def test_a_phones_video_is_turned_upright(tmp_path):
    image, _ = next(read_video(write_video(tmp_path / "a.mp4", rotation=-90)))
    assert np.array_equal(image, np.rot90(np.asarray(photo()), -1))


def test_12_bit_grey_in_a_16_bit_video(tmp_path):
    grey = np.asarray(photo().convert("L"))
    [(image, _)] = read_video(encode(tmp_path / "a.mkv", [grey.astype(np.uint16) * 16 + 1], "ffv1", "gray16le"))
    assert np.array_equal(image, np.dstack([grey] * 3))


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi", ".ts", ".m2ts", ".flv"])
def test_reordered_frames_keep_their_times(suffix, tmp_path):
    path = encode(tmp_path / f"a{suffix}", SLIDING)
    assert times(path) == pytest.approx(np.arange(20) / 10)
    assert stated_frames(path) == pytest.approx(20, abs=2)


def test_joined_clips_follow_each_other(tmp_path):
    clips = [encode(tmp_path / "clip.ts", SLIDING[:count]).read_bytes() for count in (20, 5, 12)]
    (tmp_path / "a.ts").write_bytes(b"".join(clips))
    assert times(tmp_path / "a.ts") == pytest.approx(np.arange(37) / 10)


@pytest.mark.parametrize(("limit", "read"), [(None, 18), (10, 10)])
def test_frames_that_cannot_be_decoded_are_reported_after_the_others(limit, read, tmp_path):
    path, seen = encode(tmp_path / "a.mov", SLIDING, "png", "rgb24", spoilt=(3, 7)), []
    with pytest.raises(UserError, match=f"a.mov: 2 of its frames .* near frame 3, and the other {read} were read"):
        seen.extend(read_video(path, limit))
    numbers = [number for number in range(20) if number not in (3, 7)][:read]
    assert [moment.seconds for _, moment in seen] == pytest.approx(np.array(numbers) / 10)
    assert np.array_equal([image for image, _ in seen], [SLIDING[number] for number in numbers])


def test_a_camera_that_sends_only_damage_is_given_up(tmp_path, monkeypatch):
    path = encode(tmp_path / "a.mov", SLIDING, "png", "rgb24", spoilt=range(20))
    monkeypatch.setattr("bmyolo.media.video.camera_device", lambda name: (str(path), "mov", {}))
    monkeypatch.setattr("bmyolo.media.video._MOST_BAD_CAMERA_FRAMES", 5)
    with pytest.raises(UserError, match="Invalid data"):
        next(read_camera("0"))


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi"])
def test_a_truncated_video_is_named(suffix, tmp_path):
    path = write_video(tmp_path / f"a{suffix}", frames=30)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(UserError, match=r"cut off after|damaged"):
        list(read_video(path))


def test_a_playlist_is_not_followed(tmp_path):
    write_video(tmp_path / "other.mp4")
    (tmp_path / "a.mp4").write_text("ffconcat version 1.0\nfile other.mp4\n")
    with pytest.raises(UserError, match=r"a\.mp4: .*no video"):
        list(read_video(tmp_path / "a.mp4"))


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".mov"])
def test_odd_sizes_and_uneven_times_are_written(suffix, tmp_path):
    writer = VideoWriter(tmp_path / f"a{suffix}", (121, 81), Fraction(10))
    for seconds in (0, 0.1, 0.1, 0.5):
        writer.write(photo(121, 81), seconds)
    writer.close()
    frames = list(read_video(tmp_path / f"a{suffix}"))
    assert [moment.seconds for _, moment in frames] == pytest.approx([0, 0.1, 0.101, 0.5])
    assert np.abs(np.asarray(frames[-1][0], int) - np.asarray(photo(122, 82))).mean() < 8


def test_a_slow_reader_gets_the_newest_item():
    go, finished = threading.Event(), threading.Event()

    def items():
        yield 0
        go.wait()
        yield from range(1, 100)
        finished.set()
        raise UserError("unplugged")

    stream = newest(items())
    assert next(stream) == 0
    go.set()
    finished.wait()
    assert next(stream) == 99
    with pytest.raises(UserError, match="unplugged"):
        next(stream)


def test_a_camera_through_ffmpegs_test_device(monkeypatch):
    monkeypatch.setattr("bmyolo.media.video.camera_device", lambda name: ("testsrc=size=64x48,realtime", "lavfi", {}))
    threads = threading.active_count()
    assert [image.size for image, _ in read_camera("0", 3)] == [(64, 48)] * 3
    assert threading.active_count() == threads


def test_a_missing_camera_is_named(tmp_path):
    assert camera_device("2", "linux")[:2] == ("/dev/video2", "v4l2")
    with pytest.raises(UserError, match="check that it is plugged in"):
        next(read_camera(str(tmp_path / "video0")))

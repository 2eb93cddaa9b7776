import io
import struct
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest

from viewsphere.errors import InputError
from viewsphere.io.media import hdr
from viewsphere.io.media.sources import first_frame, open_media
from viewsphere.io.media.video import video_writer

PICTURE = cv2.resize(np.random.default_rng(0).integers(40, 180, (3, 4, 3), np.uint8), (128, 96))
QUIET = {
    "libx264": {"crf": "10"},
    "libx265": {"crf": "10", "x265-params": "log-level=none:bframes=0"},
    "libsvtav1": {"crf": "10", "preset": "12"},
}


def encode(path, pictures, codec="libx264", layout="yuv420p", tags=(), prepare=None, options=None, kind=None):
    with av.open(path, "w", kind, options=options) as container:
        stream = container.add_stream(codec, 30, QUIET[codec])
        context = stream.codec_context
        context.height, context.width, context.pix_fmt = *pictures[0].shape[:2], layout
        for name, value in dict(tags).items():
            setattr(context, name, value)
        prepare and prepare(stream)
        for picture in pictures:
            frame = av.VideoFrame.from_ndarray(picture, "rgb24" if picture.dtype == np.uint8 else "rgb48le")
            matrix = {1: "ITU709", 9: "BT2020"}.get(dict(tags).get("colorspace"), "ITU601")
            full = dict(tags).get("color_range", 1)
            container.mux(stream.encode(frame.reformat(format=layout, dst_colorspace=matrix, dst_color_range=full)))
        container.mux(stream.encode())
    return path


def assert_shows(path, expected, tolerance=2.5):
    frame = first_frame(open_media(path))
    assert frame.size == expected.shape[1::-1]
    for size in (frame.size, (frame.size[0] // 3, frame.size[1] // 3)):
        small = cv2.resize(expected, size, interpolation=cv2.INTER_AREA)
        assert np.abs(frame.rgb(size) - small.astype(float)).mean() < tolerance
        assert np.abs(frame.grey(size) - cv2.cvtColor(small, cv2.COLOR_RGB2GRAY).astype(float)).mean() < 2 * tolerance


@pytest.mark.parametrize(
    "codec, layout, tags",
    [
        ("libx264", "yuv420p", {}),
        ("libx264", "yuv420p", {"colorspace": 1}),
        ("libx264", "yuv420p", {"color_range": 2}),
        ("libx264", "yuv422p10le", {}),
        ("libx265", "yuv420p10le", {"colorspace": 1}),
        ("libsvtav1", "yuv420p", {}),
    ],
)
def test_codecs_ranges_and_colour_matrices_give_the_same_picture(tmp_path, codec, layout, tags):
    assert_shows(encode(tmp_path / "Clip é.MP4", [PICTURE] * 2, codec, layout, tags), PICTURE)


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("quarters", range(4))
def test_the_display_matrix_is_applied(tmp_path, quarters, mirrored):
    path = encode(
        tmp_path / "a.mov", [PICTURE], prepare=lambda s: s.set_display_rotation(90 * quarters, hflip=mirrored)
    )
    turned = np.rot90(PICTURE, quarters)
    assert_shows(path, np.ascontiguousarray(turned[:, ::-1] if mirrored else turned))


def hdr_signal(srgb, transfer):
    """An ordinary picture in HDR, by the forward formulas of BT.2087, BT.2100 and BT.2408."""
    light = np.where(srgb <= 10, srgb / 255 / 12.92, ((srgb / 255 + 0.055) / 1.055) ** 2.4)
    nits = 203 * light @ np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]).T
    if transfer == hdr.PQ:
        y = (nits / 10000) ** (2610 / 16384)
        signal = ((3424 / 4096 + 2413 / 128 * y) / (1 + 2392 / 128 * y)) ** (2523 / 32)
    else:
        scene = nits / 1000 * (nits / 1000 @ [0.2627, 0.6780, 0.0593])[..., None] ** (-0.2 / 1.2)
        signal = np.where(
            scene <= 1 / 12, np.sqrt(3 * scene), 0.17883277 * np.log(np.abs(12 * scene - 0.28466892)) + 0.55991073
        )
    return np.round(65535 * signal).astype(np.uint16)


@pytest.mark.parametrize("transfer", [hdr.PQ, hdr.HLG])
def test_hdr_comes_out_as_the_ordinary_picture_that_it_holds(tmp_path, transfer):
    tags = {"colorspace": 9, "color_primaries": 9, "color_trc": transfer}
    assert_shows(encode(tmp_path / "a.mp4", [hdr_signal(PICTURE, transfer)], "libx265", "yuv420p10le", tags), PICTURE)


@pytest.mark.parametrize("transfer", [hdr.PQ, hdr.HLG])
def test_highlights_keep_their_order(transfer):
    levels = hdr.grey_table(transfer).astype(int)
    assert levels[0] == 0 and levels[-1] > 245 and (np.diff(levels) >= 0).all()


def test_a_variable_rate_keeps_every_frame_and_its_time(tmp_path):
    times = [0, 0.02, 0.1, 0.11, 0.9]
    with video_writer(tmp_path / "a.mp4") as write:
        for n, time in enumerate(times):
            write(np.full((47, 63, 3), 40 * n, np.uint8), time)
    video = open_media(tmp_path / "a.mp4")
    frames = list(video)
    assert len(video) == 5 and [frame.index for frame in frames] == list(range(5))
    np.testing.assert_allclose([frame.time for frame in frames], times, atol=1e-3)
    np.testing.assert_allclose([frame.grey((8, 6)).mean() for frame in frames], 40 * np.arange(5), atol=2)


def test_tags_that_are_not_utf8_do_no_harm(tmp_path):
    path = encode(tmp_path / "a.mp4", [PICTURE])
    path.write_bytes(path.read_bytes().replace(b"VideoHandler", b"Vid\xe9oHandler"))
    assert_shows(path, PICTURE)


def test_wide_pixels_are_made_square(tmp_path):
    path = encode(tmp_path / "a.mp4", [PICTURE], tags={"sample_aspect_ratio": Fraction(3, 2)})
    assert_shows(path, cv2.resize(PICTURE, (192, 96)))


@pytest.mark.parametrize(
    "name, options",
    [
        ("a.mp4", None),
        ("a.mp4", {"movflags": "faststart"}),
        ("a.mp4", {"movflags": "dash+global_sidx", "frag_duration": "300000"}),
        ("a.mkv", None),
        ("a.avi", None),
    ],
)
def test_a_truncated_video_is_refused_when_it_is_opened(tmp_path, name, options):
    noise = list(np.random.default_rng(1).integers(0, 255, (60, 32, 32, 3), np.uint8))
    content = encode(tmp_path / name, noise, options=options).read_bytes()
    assert len(open_media(tmp_path / name)) == 60
    (tmp_path / name).write_bytes(content[: len(content) // 2])
    with pytest.raises(InputError, match="cut short"):
        open_media(tmp_path / name)


class Pipe(io.BytesIO):
    def seekable(self):
        return False


@pytest.mark.parametrize(
    "kind, options", [("avi", None), ("mp4", {"movflags": "empty_moov", "frag_duration": "200000"})]
)
def test_a_recording_without_a_stated_length_is_read_as_far_as_it_goes(tmp_path, kind, options):
    noise = list(np.random.default_rng(1).integers(0, 255, (24, 16, 16, 3), np.uint8))
    content, counts = encode(Pipe(), noise, options=options, kind=kind).getvalue(), []
    for end in [*range(len(content) - 4000, len(content), 37), len(content)]:
        (tmp_path / "cut").write_bytes(content[:end])
        video = open_media(tmp_path / "cut")
        counts.append(len(video))
        assert len(list(video)) == len(video)
    assert counts == sorted(counts) and 0 < counts[0] < counts[-1] == 24


@pytest.mark.parametrize("data", [b"\0\0\0\x01\0\0\0\x0027", b"\0\0\0\x15\0\0\0\0\0\0\0\x1b"])
def test_an_iphones_video_gives_its_lens(tmp_path, data):
    def box(kind, content):
        return struct.pack(">I", 8 + len(content)) + kind + content

    path = encode(tmp_path / "a.mov", [PICTURE[:72]], prepare=lambda stream: stream.set_display_rotation(-90))
    assert first_frame(open_media(path)).camera is None
    names = (b"com.apple.quicktime.camera." + name for name in (b"lens_model", b"focal_length.35mm_equivalent"))
    keys = box(b"keys", struct.pack(">II", 0, 2) + b"".join(box(b"mdta", name) for name in names))
    meta = box(b"hdlr", bytes(8) + b"mdta" + bytes(14)) + keys + box(b"ilst", box(b"\0\0\0\2", box(b"data", data)))
    content = path.read_bytes()
    movie, track = content.rindex(b"moov") - 4, content.rindex(b"trak") - 4
    end = track + int.from_bytes(content[track : track + 4])
    tagged = box(b"trak", content[track + 8 : end] + box(b"meta", meta))
    path.write_bytes(content[:movie] + box(b"moov", content[movie + 8 : track] + tagged + content[end:]))
    camera = first_frame(open_media(path)).camera
    assert (camera.width, camera.fx, camera.focal_deviation) == (72, pytest.approx(128 * 27 / 34.616), 0.1)


@pytest.mark.parametrize("name", ["notes.txt", "notes.mp4", "list.ffconcat"])
def test_text_and_playlists_are_not_videos(tmp_path, name):
    encode(tmp_path / "a.mp4", [PICTURE])
    (tmp_path / name).write_text("ffconcat version 1.0\n" + "file a.mp4\n" * 50)
    with pytest.raises(InputError, match="not a video"):
        open_media(tmp_path / name)

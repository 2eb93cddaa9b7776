import io
import struct

import cv2
import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image, ImageCms, ImageOps
from PIL.TiffImagePlugin import IFDRational

from viewsphere.errors import InputError
from viewsphere.geometry.camera import Camera
from viewsphere.io import limits
from viewsphere.io.media import colour, decoding
from viewsphere.io.media.photo import Photo
from viewsphere.io.media.pixels import ORIENTATIONS
from viewsphere.io.media.sources import open_media, read_image

PICTURE = cv2.resize(np.random.default_rng(0).integers(30, 220, (3, 4, 3), np.uint8), (128, 96))
GREY = PICTURE[..., 1]


def exif(orientation=1, **tags):
    result = Image.Exif()
    result[ExifTags.Base.Orientation] = orientation
    result.get_ifd(ExifTags.IFD.Exif).update({ExifTags.Base[name]: value for name, value in tags.items()})
    return result


def difference(first, second):
    assert first.shape == second.shape and first.dtype == np.uint8
    return np.abs(first.astype(float) - second).mean()


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "avif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_comes_out_as_pillow_shows_it(tmp_path, suffix, orientation):
    path, tagged = tmp_path / f"a.{suffix}", Image.fromarray(PICTURE)
    tagged.save(path, exif=exif(orientation), quality=95) if suffix != "tif" else tagged.save(
        path, exif=exif(orientation)
    )
    tagged.info["exif"] = exif(orientation).tobytes()
    assert difference(read_image(path)[0], np.asarray(ImageOps.exif_transpose(tagged))) < 3


@pytest.mark.parametrize("name", ["IMG_1.HEIC", "heic named as.jpg"])
def test_heic_is_upright_and_gives_its_focal_length(tmp_path, name):
    heif = pillow_heif.from_pillow(Image.fromarray(PICTURE))
    heif.save(tmp_path / name, quality=95, exif=exif(6, FocalLengthIn35mmFilm=26).tobytes())
    image, camera = read_image(tmp_path / name)
    assert difference(image, np.rot90(PICTURE, -1)) < 3
    assert (camera.width, camera.height, camera.fx) == (96, 128, pytest.approx(160 * 26 / 43.27))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_turned_camera_sees_each_point_where_the_turned_picture_shows_it(tmp_path, orientation):
    Image.fromarray(PICTURE).save(tmp_path / "a.jpg", exif=exif(orientation))
    turn = Photo(0, tmp_path / "a.jpg").orientation
    stored, marked = Camera(128, 96, 100, 110, 60, 50, (0.1, 0, 0.02, -0.01)), np.zeros((96, 128), np.uint8)
    marked[20, 100] = 1
    x, y, _ = stored.rays(np.array([100.0, 20.0]))
    x, y = (y, x) if turn.transpose else (x, y)
    pixel, _ = turn.camera(stored).project(np.array([-x if turn.mirror_x else x, -y if turn.mirror_y else y, 1]))
    np.testing.assert_allclose(pixel, np.argwhere(turn.image(marked))[0, ::-1], atol=1e-5)


@pytest.mark.parametrize(
    "name, image, expected",
    [
        ("grey.png", Image.fromarray(GREY), np.dstack([GREY] * 3)),
        ("sixteen.png", Image.fromarray(GREY * np.uint16(257)), np.dstack([GREY] * 3)),
        ("twelve.tif", Image.fromarray(np.uint16(GREY) * 16), np.dstack([GREY] * 3)),
        ("float.tif", Image.fromarray(GREY / np.float32(255)), np.dstack([GREY] * 3)),
        ("palette.png", Image.fromarray(PICTURE).quantize(256), PICTURE),
        ("cmyk.jpg", Image.fromarray(PICTURE).convert("CMYK"), PICTURE),
        ("opaque.png", Image.fromarray(PICTURE).convert("RGBA"), PICTURE),
        ("Tässe 杯子.JPG", Image.fromarray(PICTURE), PICTURE),
    ],
)
def test_every_kind_of_pixel_becomes_rgb(tmp_path, name, image, expected):
    image.save(tmp_path / name)
    (photo,) = open_media(tmp_path / name)
    assert difference(photo.rgb(photo.size), expected) < 3
    assert not photo.is_transparent


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("bits", [10, 12, 14, 16])
@pytest.mark.parametrize("channels", [1, 3, 4])
def test_any_depth_in_sixteen_bits_is_read_despite_a_hot_pixel(tmp_path, suffix, bits, channels):
    picture = np.dstack([GREY] * 3) if channels == 1 else PICTURE
    deep = np.dstack([picture[..., ::-1].astype(np.uint16) << (bits - 8), np.full(GREY.shape, 65535, np.uint16)])
    deep[0, 0] = 65535
    cv2.imwrite(str(tmp_path / f"a.{suffix}"), deep[..., :channels])
    assert difference(read_image(tmp_path / f"a.{suffix}")[0][1:], picture[1:]) == 0


@pytest.mark.parametrize("large_pixels", [100, 10**6])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_deep_tiff_is_upright(tmp_path, monkeypatch, orientation, large_pixels):
    monkeypatch.setattr(decoding, "LARGE_PIXELS", large_pixels)
    pixels = (PICTURE.astype("<u2") << 4).tobytes()
    tags = {256: 128, 257: 96, 258: 16, 259: 1, 262: 2, 273: 8, 274: orientation, 277: 3, 278: 96, 279: len(pixels)}
    directory = struct.pack("<H", len(tags)) + b"".join(struct.pack("<HHII", t, 4, 1, v) for t, v in tags.items())
    (tmp_path / "a.tif").write_bytes(b"II*\0" + struct.pack("<I", 8 + len(pixels)) + pixels + directory + bytes(4))
    assert difference(read_image(tmp_path / "a.tif")[0], ORIENTATIONS[orientation].image(PICTURE)) == 0


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "tiff", "webp", "avif", "heic"])
@pytest.mark.parametrize("orientation", [1, 3, 6, 7])
def test_the_lean_way_of_large_photos_gives_the_same_picture(tmp_path, monkeypatch, suffix, orientation):
    picture, path = Image.fromarray(PICTURE), tmp_path / f"a.{suffix}"
    tags = Image.Exif()
    tags[ExifTags.Base.Orientation] = orientation
    options = {"exif": tags.tobytes()} | ({"compression": "tiff_lzw"} if suffix == "tiff" else {})
    (pillow_heif.from_pillow(picture) if suffix == "heic" else picture).save(path, **options)
    photo = Photo(0, path)
    size = photo.size[0] * 3 // 8, photo.size[1] * 3 // 8
    usual = cv2.resize(photo.rgb(photo.size), size, interpolation=cv2.INTER_AREA)
    for module in (decoding, colour):
        monkeypatch.setattr(module, "LARGE_PIXELS", 100)
    assert difference(photo.rgb(size), usual) < 2


def test_a_colour_profile_is_applied(tmp_path):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"????").replace(b"bXYZ", b"rXYZ").replace(b"????", b"bXYZ")
    swapped = swapped.replace("sRGB".encode("utf-16-be"), "sBGR".encode("utf-16-be"))
    Image.fromarray(PICTURE).save(tmp_path / "a.png", icc_profile=swapped)
    assert difference(read_image(tmp_path / "a.png")[0], PICTURE[..., ::-1]) < 1


@pytest.mark.parametrize("gamma", [None, 1.8])
def test_a_wide_profile_gives_the_colours_of_little_cms(tmp_path, gamma):
    """Display P3's colorants, with sRGB's curve as in phones and with another, in a picture of several bands."""
    srgb = ImageCms.createProfile("sRGB")
    profile = bytearray(ImageCms.ImageCmsProfile(srgb).tobytes().replace("sRGB".encode("utf-16-be"), b"\0P" * 4))
    values = {b"rXYZ": (0.5151, 0.2412, -0.0011), b"gXYZ": (0.292, 0.6922, 0.0419), b"bXYZ": (0.1571, 0.0666, 0.7841)}
    for tag, numbers in (values | ({b"rTRC": (3, gamma)} if gamma else {})).items():
        (offset,) = struct.unpack_from(">I", profile, profile.index(tag) + 4)
        struct.pack_into(f">{len(numbers)}i", profile, offset + 8, *(round(65536 * number) for number in numbers))
    stored = Image.fromarray(np.random.default_rng(0).integers(0, 256, (700, 800, 3), np.uint8))
    stored.save(tmp_path / "a.png", icc_profile=bytes(profile), compress_level=0)
    expected = np.asarray(ImageCms.profileToProfile(stored, io.BytesIO(profile), srgb))
    assert difference(expected, np.asarray(stored)) > 5
    assert cv2.absdiff(read_image(tmp_path / "a.png")[0], expected).max() <= 2


def test_a_reduced_photo_keeps_its_geometry(tmp_path):
    large = np.zeros((1200, 1600), np.uint8)
    large[400:480, 1000:1080] = 255
    Image.fromarray(large).save(tmp_path / "a.jpg", quality=98)
    small = cv2.moments(np.maximum(Photo(0, tmp_path / "a.jpg").grey((300, 225)), 8) - 8)
    expected = np.array([1040, 440]) * 300 / 1600 - 0.5
    np.testing.assert_allclose([small["m10"] / small["m00"], small["m01"] / small["m00"]], expected, atol=0.05)


def camera_of(tmp_path, size, make="", **tags):
    tagged = exif(**tags)
    tagged[ExifTags.Base.Make] = make
    Image.new("L", size).save(tmp_path / "a.jpg", exif=tagged)
    return Photo(0, tmp_path / "a.jpg").camera


def recorded(width, height):
    return {"ExifImageWidth": width, "ExifImageHeight": height}


PHONE = {"FocalLengthIn35mmFilm": 26, "FocalLength": 4.25}
PHONE_PX = 400 * 26 / 34.616
APS_C = {"FocalLength": 35.0, "FocalPlaneXResolution": 6000 / 22.3 * 25.4}
CANON = APS_C | {"FocalPlaneXResolution": IFDRational(6000000, 877), "FocalPlaneYResolution": IFDRational(4000000, 587)}

CANCELLED = APS_C | {
    "FocalPlaneXResolution": IFDRational(3000000, 439),
    "FocalPlaneYResolution": IFDRational(2000000, 293),
}


@pytest.mark.parametrize("tags", [{}, {"FocalLengthIn35mmFilm": 0, "FocalLength": 4.2}, {"FocalLengthIn35mmFilm": 2}])
def test_absent_and_broken_tags_give_no_camera(tmp_path, tags):
    assert camera_of(tmp_path, (400, 300), **tags) is None


@pytest.mark.parametrize(
    "size, tags, focal_px, most_deviation",
    [
        ((400, 300), PHONE, PHONE_PX, 0.03),
        ((400, 225), PHONE | recorded(4032, 2268), PHONE_PX, 0.05),
        ((300, 300), PHONE | recorded(3024, 3024), PHONE_PX, 0.09),
        ((180, 400), PHONE, PHONE_PX, 0.07),
        (
            (400, 300),
            PHONE | {"DigitalZoomRatio": 2.0, "FocalLengthIn35mmFilm": 52, "make": "Apple"},
            2 * PHONE_PX,
            0.03,
        ),
        ((360, 240), {"FocalLengthIn35mmFilm": 50}, 500, 0.03),
        ((360, 203), {"FocalLengthIn35mmFilm": 75, "FocalLength": 50.0}, 750, 0.03),
        ((360, 240), APS_C | recorded(6000, 4000), 360 * 35 / 22.3, 0.03),
        ((360, 240), CANON | recorded(360, 240), 360 * 35 / 22.28, 0.03),
        ((128, 96), {"FocalLength": 50.0, "FocalPlaneXResolution": 2540.0} | recorded(3600, 2700), 128 * 50 / 36, 0.03),
    ],
)
def test_exif_gives_the_focal_length_of_any_mode(tmp_path, size, tags, focal_px, most_deviation):
    camera = camera_of(tmp_path, size, **tags)
    assert (camera.fx, camera.origin) == (pytest.approx(focal_px, rel=0.003), "exif")
    assert camera.focal_deviation <= most_deviation


@pytest.mark.parametrize(
    "size, tags, possible_px",
    [
        ((1500, 1000), APS_C | recorded(1500, 1000), [1500 * 35 / 22.3, 1500 * 35 / 36]),
        ((360, 240), CANCELLED | recorded(360, 240), [360 * 35 / 22.3]),
        ((3840, 2560), {"FocalLength": 35.0, "FocalPlaneXResolution": 4233.3} | recorded(3840, 2560), [3733, 5833]),
        ((400, 300), PHONE | {"DigitalZoomRatio": 2.0}, [PHONE_PX, 2 * PHONE_PX]),
        ((400, 300), PHONE | {"DigitalZoomRatio": 4.0}, [PHONE_PX, 4 * PHONE_PX]),
        ((300, 300), PHONE | recorded(4032, 3024), [PHONE_PX, 1.8 * PHONE_PX]),
        ((400, 245), PHONE | recorded(400, 245), [PHONE_PX, 1.8 * PHONE_PX]),
    ],
)
def test_a_reduction_zoom_or_crop_that_exif_leaves_open_is_within_the_doubt(tmp_path, size, tags, possible_px):
    camera = camera_of(tmp_path, size, **tags)
    assert camera.origin == "assumed" and camera.focal_deviation < 0.7
    assert np.abs(np.divide(possible_px, camera.fx) - 1).max() < 1.5 * camera.focal_deviation


@pytest.mark.parametrize("form", ["0 and 1", "0 and 255", "bits", "red", "alpha", "palette"])
def test_masks_are_read_in_any_form(tmp_path, form):
    mask = GREY > 128
    palette = Image.fromarray(mask.astype(np.uint8)).convert("P")
    palette.putpalette([0, 0, 0, 128, 0, 0])
    images = {
        "0 and 1": Image.fromarray(mask.astype(np.uint8)),
        "0 and 255": Image.fromarray(mask * np.uint8(255)),
        "bits": Image.fromarray(mask),
        "red": Image.fromarray(mask[..., None] * np.uint8([255, 0, 0])),
        "alpha": Image.fromarray(np.dstack([PICTURE, mask * np.uint8(255)])),
        "palette": palette,
    }
    images[form].save(tmp_path / "a.png")
    np.testing.assert_array_equal(Photo(0, tmp_path / "a.png").coverage((128, 96)) > 127, mask)


def test_a_folder_is_read_in_natural_order_without_its_stray_files(tmp_path):
    for name in ["img10.JPG", "IMG2.png", "img1.jpeg"]:
        Image.fromarray(PICTURE).save(tmp_path / name)
    for name in ["._img1.jpeg", ".DS_Store", "Thumbs.db", "img1.MOV", "notes.txt"]:
        (tmp_path / name).write_text("stray")
    (tmp_path / "old.jpg").mkdir()
    assert [(p.index, p.path.name) for p in open_media(tmp_path)] == [
        (0, "img1.jpeg"),
        (1, "IMG2.png"),
        (2, "img10.JPG"),
    ]


def test_too_many_pixels_are_refused_from_the_header(tmp_path, monkeypatch):
    Image.fromarray(PICTURE).save(tmp_path / "a.png")
    (tmp_path / "a.png").write_bytes((tmp_path / "a.png").read_bytes()[:100])
    monkeypatch.setattr(limits, "MAX_PIXELS", 10_000)
    with pytest.raises(InputError, match="128×96 pixels, over the limit"):
        read_image(tmp_path / "a.png")


def test_half_a_photo_is_an_error(tmp_path):
    Image.fromarray(PICTURE).save(tmp_path / "a.jpg")
    (tmp_path / "a.jpg").write_bytes((tmp_path / "a.jpg").read_bytes()[:1000])
    with pytest.raises(InputError, match=r"a\.jpg.*damaged"):
        read_image(tmp_path / "a.jpg")


@pytest.mark.parametrize("bits", [10, 16])
def test_a_colour_ppm_of_sixteen_bits_is_read_like_a_png(tmp_path, bits):
    cv2.imwrite(str(tmp_path / "a.ppm"), PICTURE[..., ::-1].astype(np.uint16) << (bits - 8))
    assert difference(read_image(tmp_path / "a.ppm")[0], PICTURE) == 0


def test_a_deep_picture_is_not_read_as_black_for_lack_of_memory(tmp_path, monkeypatch):
    def failing(*_):
        raise cv2.error("(-4:Insufficient memory) Failed to allocate 1200000000 bytes")

    cv2.imwrite(str(tmp_path / "a.png"), PICTURE.astype(np.uint16) << 2)
    monkeypatch.setattr(cv2, "imdecode", failing)
    with pytest.raises(MemoryError):
        read_image(tmp_path / "a.png")

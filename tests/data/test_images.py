"""Decoding gives the picture that an image viewer would show."""

import io
import struct

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms, ImageDraw, ImageOps

from ncenet.data.formats import BadImage
from ncenet.data.images import Decoding, check, decode
from tests.support import command, encoded, picture

DISPLAYED, STORED = Decoding(64), Decoding(64, whole=False, displayed=False)
PHOTO = ImageOps.autocontrast(picture(0, 0, (12, 8)).resize((96, 64), Image.Resampling.BICUBIC))
COLOUR, GREY = np.asarray(PHOTO), np.asarray(ImageOps.autocontrast(PHOTO.convert("L")))


def tiff(*pages, **options):
    """Return the bytes of a TIFF. Each page is an array, or a pair of an array and its own options."""
    with tifffile.TiffWriter(buffer := io.BytesIO()) as writer:
        for values, own in (page if isinstance(page, tuple) else (page, {}) for page in pages):
            writer.write(values, metadata=None, **options | own)
    return buffer.getvalue()


def seen(content):
    check(content, DISPLAYED)
    return decode(content, DISPLAYED)


def assert_shows(content, expected, tolerance=1):
    assert np.abs(seen(content) - np.atleast_3d(expected).astype(float)).max() <= tolerance


@pytest.mark.parametrize("save", [imagecodecs.png_encode, tiff, lambda values: tiff(values, compression="lzw")])
@pytest.mark.parametrize("source", [GREY, COLOUR], ids=["grey", "colour"])
@pytest.mark.parametrize(("offset", "gain"), [(0, 1), (0, 1023 / 255), (0, 4095 / 255), (0, 257), (29_000, 3)])
def test_sixteen_bit_files_show_their_data(save, source, offset, gain):
    assert_shows(save((offset + gain * source.astype(float)).round().astype(np.uint16)), source)


@pytest.mark.parametrize("source", [GREY, COLOUR], ids=["grey", "colour"])
@pytest.mark.parametrize(
    ("dtype", "offset", "gain"),
    [("f2", 0, 1 / 255), ("f4", -40, 0.1), ("f8", 0, 1e-9), ("i1", -128, 1), (">i2", -1000, 8), ("u4", 2**31, 99)],
)
def test_float_signed_and_32_bit_tiffs(source, dtype, offset, gain):
    values = (offset + gain * source.astype(float)).astype(dtype)
    assert_shows(tiff(values, photometric="rgb" if source is COLOUR else "minisblack"), source)


def test_other_deep_layouts():
    deep = 16 * COLOUR.astype(np.uint16)
    assert_shows(tiff(deep.transpose(2, 0, 1), photometric="rgb", planarconfig="separate"), COLOUR)
    assert_shows(imagecodecs.png_encode(np.dstack([deep, np.full(GREY.shape, 65535, np.uint16)])), COLOUR)
    assert_shows(tiff(np.rot90(deep), extratags=[(274, "H", 1, 6)]), COLOUR)
    assert_shows(b"P5 96 64 65535\n" + (4 * GREY.astype(np.uint16)).astype(">u2").tobytes(), GREY)
    assert_shows(b"P6 96 64 65535\n" + deep.astype(">u2").tobytes(), COLOUR)
    assert_shows(tiff(257 * (255 - GREY).astype(np.uint16), photometric="miniswhite"), GREY)


def test_a_true_sixteen_bit_photo_keeps_its_tones():
    muted = 40 + (0.7 * COLOUR).astype(np.uint8)
    assert_shows(tiff(257 * muted.astype(np.uint16)), muted, 0)


@pytest.mark.parametrize("defect", [65535, 0, -9999, np.nan, np.inf])
def test_bad_pixels_do_not_set_the_levels(defect):
    values = np.pad(29_000 + 3 * GREY.astype(np.float32), [(0, 0), (9, 0)], constant_values=defect)
    assert_shows(tiff(values), np.pad(GREY, [(0, 0), (9, 0)], constant_values=255 * (defect > 30_000)))
    values[:, :9] = 29_000
    values[0, 0], values[5, 5], values[:, 3] = 40_000, defect, 10_000
    assert np.abs(seen(tiff(values))[:, 9:, 0] - GREY.astype(float)).max() <= 1


@pytest.mark.parametrize(("ink", "background"), [("white", 0), ("black", 255), ("red", 255)])
def test_line_art_on_transparency_stays_visible(ink, background):
    art, expected = Image.new("RGBA", (64, 64), (255, 255, 255, 0)), Image.new("RGB", (64, 64), (background,) * 3)
    for image in (art, expected):
        ImageDraw.Draw(image).ellipse((8, 8, 56, 56), outline=ink, width=2)
        image.paste("navy", (22, 24, 42, 40))
    for content in (encoded(art), encoded(art.quantize()), encoded(art, "WEBP", lossless=True)):
        assert_shows(content, np.asarray(expected))


def swapped_profile(padding=0):
    """Return an sRGB profile with its red and blue primaries exchanged."""
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    profile = profile.replace(b"rXYZ", b"temp").replace(b"bXYZ", b"rXYZ").replace(b"temp", b"bXYZ")
    return struct.pack(">I", len(profile) + padding) + profile[4:] + bytes(padding)


@pytest.mark.parametrize(("kind", "padding"), [("PNG", 0), ("PNG", 1_500_000), ("TIFF", 0), ("WEBP", 0)])
def test_a_colour_profile_is_applied(kind, padding):
    content = encoded(Image.fromarray(COLOUR[..., ::-1]), kind, icc_profile=swapped_profile(padding), lossless=True)
    assert_shows(content, COLOUR)


def test_a_profile_that_is_damaged_or_does_not_fit_is_ignored():
    assert_shows(encoded(PHOTO, icc_profile=b"not a profile"), COLOUR, 0)
    assert_shows(encoded(PHOTO.convert("CMYK"), "TIFF", icc_profile=swapped_profile()), COLOUR, 0)


@pytest.mark.parametrize(("kind", "extension"), [("AVIF", "avif"), ("JPEG", "jpg"), ("HEIF", "heic"), ("GIF", "gif")])
def test_formats(kind, extension):
    content = encoded(PHOTO, kind, quality=95)
    assert check(content, DISPLAYED).extension == extension
    assert np.abs(seen(content) - COLOUR.astype(float)).mean() < 8


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_that_of_pillow(kind, orientation):
    (exif := Image.Exif())[0x0112] = orientation
    expected = PHOTO.copy()
    expected.getexif()[0x0112] = orientation
    assert_shows(encoded(PHOTO, kind, exif=exif), np.asarray(ImageOps.exif_transpose(expected)), 0)


@pytest.mark.filterwarnings("ignore")
def test_one_malformed_exif_tag_loses_neither_the_image_nor_its_orientation():
    exif = Image.Exif()
    exif.update({0x0112: 6, 0x011A: 72.0, 0x0128: 2, 0x0131: "Editor"})
    whole = exif.tobytes()
    upright = seen(encoded(PHOTO, "JPEG", exif=whole))
    assert upright.shape == (96, 64, 3)
    for entry in range(28, 64, 12):  # These are the offsets of the entries after the orientation.
        for at in (entry + 3, entry + 7, entry + 11):  # Damage the entry's type, count, and value or offset.
            for value in (0, 1, 2, 5, 7, 11, 255):
                assert_shows(encoded(PHOTO, "JPEG", exif=whole[:at] + bytes([value]) + whole[at + 1 :]), upright, 0)


def test_thumbnails_and_pyramid_levels_are_not_pages():
    small = COLOUR[::4, ::4], {"subfiletype": 1}
    for content in (
        tiff(COLOUR, small),
        tiff(COLOUR, small[0]),
        tiff(small, COLOUR),
        tiff((COLOUR, {"subifds": 1}), small),
    ):
        assert_shows(content, COLOUR, 0)


def noise(level, deviation, dtype=np.uint8):
    return np.random.default_rng(0).normal(level, deviation, (120, 160)).clip(0, np.iinfo(dtype).max).astype(dtype)


JPEG = encoded(picture(0, 0, (200, 200)), "JPEG")
PROGRESSIVE = encoded(picture(0, 0, (200, 200)), "JPEG", progressive=True)
PREVIEW = COLOUR[::4, ::4], {"subfiletype": 1, "subifds": 1}
UNUSABLE = {
    "black": (encoded(Image.new("RGB", (640, 480)), "JPEG"), "blank"),
    "white": (encoded(Image.new("L", (20, 20), 255)), "blank"),
    "one colour": (encoded(Image.new("RGB", (99, 99), "blue"), "JPEG"), "blank"),
    "transparent": (encoded(Image.new("RGBA", (20, 20))), "blank"),
    "lens cap": (encoded(Image.fromarray(noise(5, 2)), "JPEG", quality=95), "blank"),
    "fog": (encoded(Image.fromarray(noise(250, 2)), "JPEG"), "blank"),
    "hot pixel": (encoded(Image.fromarray(np.pad(np.uint8([[255]]), 150))), "blank"),
    "dark frame": (tiff(noise(100, 5, np.uint16)), "blank"),
    "flat 16-bit": (tiff(np.full((20, 20), 700, np.uint16)), "blank"),
    "not a number": (tiff(np.full((20, 20), np.nan, np.float32)), "blank"),
    "cut": (JPEG[:2000], "truncated"),
    "cut and closed": (JPEG[:2000] + JPEG[-2:], "cut off"),
    "half": (JPEG[: len(JPEG) // 2] + JPEG[-2:], "cut off"),
    "filled with zeros": (JPEG[:2000] + bytes(10 * len(JPEG)) + JPEG[-2:], "cut off"),
    "progressive": (PROGRESSIVE[:500] + JPEG[-2:], "cut off"),
    "pages": (tiff(COLOUR, COLOUR[::-1]), "several pages"),
    "stack": (tiff(np.stack([GREY.astype(np.uint16)] * 5)), "several pages"),
    "channels": (tiff(np.dstack([GREY.astype(np.uint16)] * 5), planarconfig="contig"), "5 channels"),
    "animation": (encoded(PHOTO, "GIF", save_all=True, append_images=[ImageOps.flip(PHOTO)]), "animation"),
    "nef": (tiff(PREVIEW, (GREY.astype(np.uint16), {"photometric": "cfa"})), "RAW"),
    "unmarked preview": (tiff((PREVIEW[0], {"subifds": 1}), COLOUR), "RAW"),
    "dng": (tiff(COLOUR, extratags=[(50706, "B", 4, (1, 4, 0, 0))]), "RAW"),
}


@pytest.mark.parametrize("decoding", [DISPLAYED, STORED])
@pytest.mark.parametrize("name", UNUSABLE)
def test_what_is_not_one_whole_picture_is_unusable(name, decoding):
    content, reason = UNUSABLE[name]
    with pytest.raises(BadImage, match=reason):
        check(content, decoding)


def test_faint_sparse_and_padded_pictures_are_usable():
    speck, star, grey_below = np.full((900, 900), 255, np.uint8), noise(100, 5, np.uint16), COLOUR.copy()
    speck[400:404, 400:404], star[60:63, 60:63], grey_below[32:] = 0, 900, 128
    flat = encoded(Image.fromarray(np.vstack([COLOUR, np.zeros((4000, 96, 3), np.uint8)])), "JPEG", optimize=True)
    pictures = [encoded(Image.fromarray(values), "JPEG") for values in (speck, COLOUR // 16, grey_below)]
    for content in (*pictures, tiff(star), flat, JPEG[:-2] + bytes(500) + JPEG[-2:]):
        assert np.ptp(seen(content)) > 2


@pytest.mark.filterwarnings("ignore")
def test_too_many_pixels():
    with pytest.raises(BadImage, match="megapixels"):
        check(encoded(Image.new("1", (9500, 9500))), DISPLAYED)


def test_stored_pixels_are_pillows_own():
    """Benchmark results and saved runs with backbone.pixels=stored depend on these exact pixels."""
    deep, art = 16 * COLOUR.astype(np.uint16), Image.new("RGBA", (64, 64), (255, 255, 255, 0))
    art.putpixel((3, 3), (255, 255, 255, 255))
    for content, expected in [
        (imagecodecs.png_encode(deep), deep >> 8),
        (tiff(deep[..., 0], photometric="miniswhite"), (deep[..., :1] / 257).round()),
        (encoded(PHOTO, icc_profile=swapped_profile()), COLOUR),
        (encoded(art), 255),
    ]:
        check(content, STORED)
        assert (decode(content, STORED) == expected).all()
    assert decode(encoded(Image.new("L", (5000, 2))), STORED).shape == (2, 8, 3)


@pytest.mark.parametrize("size", [(8900, 8900), pytest.param((79_000, 1000), marks=pytest.mark.slow)])
def test_huge_images_take_the_memory_of_one(tmp_path, size):
    huge = Image.new("RGBA", size)
    for number, colour in enumerate(("red", "blue")):
        huge.paste(colour, (0, 0, size[0] // 2, size[1]))
        huge.save(tmp_path / f"{number}.png", compress_level=1)
    script = """
import sys
from ncenet.data.collection import collect
from ncenet.data.images import Decoding
from ncenet.data.sources import read_unlabelled
with collect(read_unlabelled(sys.argv[1]), "", Decoding(128)) as found:
    print(found.pixels(0, Decoding(128))[9, [0, -1]].tolist())
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""
    pixels, kilobytes = command("python", "-c", script, tmp_path).stdout.splitlines()
    assert pixels == "[[255, 0, 0], [255, 255, 255]]"
    assert 1024 * int(kilobytes) < 1.5 * 4 * 8900**2

"""Decoding an image to upright 8-bit RGB pixels of about the size that the backbone needs."""

import hashlib
import io
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from typing import Any, NamedTuple, Self

import numpy as np
from PIL import Image

from ncenet.config import schema
from ncenet.data import display
from ncenet.data.formats import EXTENSIONS, BadImage, BlankImage, Deep, Picture, Source, open_picture
from ncenet.errors import brief

SUFFIXES = {f".{name}" for name in (*EXTENSIONS.values(), "jpeg", "jpe", "jfif", "tif", "pgm", "pbm", "pnm", "heif")}
MAX_BYTES = 256 * 2**20
TOO_LARGE = f"over {MAX_BYTES // 2**20} MB"
MAX_ASPECT = 4  # A longer frame is cut to this around its centre, unless the whole frame counts.
MAX_WHOLE_ASPECT = 16  # A longer whole frame is shrunk further, so that it takes no more memory than this one.
LARGE_PIXELS, HUGE_PIXELS = 4_000_000, 25_000_000
DIGEST_BYTES = 16
THREAD_BYTES = 8 * 1024  # A smaller file decodes faster than it is handed to a thread.
# How to make an image upright, by EXIF orientation.
TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_ONE_HUGE_IMAGE = threading.Lock()


class Decoding(NamedTuple):
    """How files become pixels."""

    short_side: int  # A larger image is shrunk to this at once, so that little goes to the device.
    whole: bool = True  # backbone.frame=whole
    displayed: bool = True  # backbone.pixels=displayed

    @classmethod
    def of(cls, config: schema.BackboneConfig) -> Self:
        return cls(config.short_side, config.frame == "whole", config.pixels == "displayed")


JUDGING = Decoding(128)  # A frame is blank only if a person would see nothing in it, however the run decodes it.


class Checked(NamedTuple):
    extension: str  # The extension of the file's real format.
    pixels: np.ndarray  # What `decode` would return.
    needs_display: bool  # Its stored pixels may show nothing: it is deep, or light on transparency.


def decoders() -> ThreadPoolExecutor:
    """Return a thread pool for decoding. Pillow releases the GIL while it decodes."""
    return ThreadPoolExecutor(min(8, os.cpu_count() or 1))


def mapper(threads: ThreadPoolExecutor, size: int, count: int) -> Callable[..., Iterator[Any]]:
    """Return the faster `map` for decoding `count` files of `size` bytes in all."""
    return threads.map if size > THREAD_BYTES * count else map


def digest(content: bytes) -> bytes:
    """Return what identifies an image in manifests and in the token cache."""
    return hashlib.sha256(content).digest()[:DIGEST_BYTES]


def check(source: Source, decoding: Decoding) -> Checked:
    """Decode the whole file, and raise `BadImage` unless it is one complete picture with something in it."""
    if isinstance(source, bytes) and len(source) > MAX_BYTES:
        raise BadImage(TOO_LARGE)
    try:
        picture = open_picture(source, 2 * decoding.short_side)
        pixels, deep, on_black = _pixels(picture, decoding, checking=True)
        blank = display.is_blank(pixels)
        if blank or (deep and not decoding.displayed):
            blank = display.is_blank(_pixels(open_picture(source, 2 * JUDGING.short_side), JUDGING, checking=True)[0])
    except BadImage:
        raise
    except Exception as error:  # The decoders raise many types on damaged files.
        raise BadImage(brief(error)) from error
    if blank:
        raise BlankImage("a blank frame, with nothing in it")
    return Checked(picture.extension, pixels, deep or on_black)


def decode(source: Source, decoding: Decoding) -> np.ndarray:
    """Return upright uint8 pixels as [height, width, 3]."""
    return _pixels(open_picture(source, 2 * decoding.short_side), decoding, checking=False)[0]


def encode_png(pixels: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def _pixels(picture: Picture, decoding: Decoding, checking: bool) -> tuple[np.ndarray, bool, bool]:
    """Return the pixels, whether the file is deep, and whether its transparency was laid on black."""
    with _ONE_HUGE_IMAGE if picture.area > HUGE_PIXELS else nullcontext():
        image, turn = picture.load(), TURNS.get(picture.orientation)
        if checking and picture.is_cut_off():
            raise BadImage("a JPEG that is cut off")
        deep = isinstance(image, Deep)
        if isinstance(image, Deep):
            image = display.displayed(image) if decoding.displayed else display.stored(image)
        profile = picture.profile if decoding.displayed else None
        if not decoding.whole and picture.area > HUGE_PIXELS:
            image = _middle(image)
        factor = _short_side(image) // (4 * decoding.short_side)
        if factor > 1 and image.width * image.height > (LARGE_PIXELS if decoding.displayed else HUGE_PIXELS):
            image = display.reduced(image, factor)
        picture.close()
    if checking and deep and decoding.displayed and display.is_noise(image):
        raise BlankImage("a blank frame, with nothing in it but noise")
    image, on_black = image if turn is None else image.transpose(turn), False
    if image.has_transparency_data:
        image = image.convert("RGBA")
        on_black = decoding.displayed and display.needs_dark_background(image)
        image = Image.alpha_composite(Image.new("RGBA", image.size, "black" if on_black else "white"), image)
    transform = display.to_srgb(profile, image.mode == "CMYK") if isinstance(profile, bytes) else None
    mode = transform.input_mode if transform else "RGB"
    image = _shrunk(image if image.mode == mode else image.convert(mode), decoding)
    return np.asarray(transform.apply(image) if transform else image), deep, on_black


def _middle(image: Image.Image) -> Image.Image:
    """Return the centre of a frame, at most MAX_ASPECT times as long as it is wide."""
    width, height = (min(side, MAX_ASPECT * min(image.size)) for side in image.size)
    left, top = (image.width - width) // 2, (image.height - height) // 2
    return image if (width, height) == image.size else image.crop((left, top, left + width, top + height))


def _short_side(image: Image.Image) -> int:
    """Return the length that shrinking brings to `Decoding.short_side`. A very long frame counts as wider."""
    return max(min(image.size), max(image.size) // MAX_WHOLE_ASPECT)


def _shrunk(image: Image.Image, decoding: Decoding) -> Image.Image:
    image = image if decoding.whole else _middle(image)
    short = _short_side(image)
    if short <= decoding.short_side:
        return image
    width, height = (max(1, side * decoding.short_side // short) for side in image.size)
    return image.resize((width, height), Image.Resampling.BICUBIC)

"""Image files to RGB pixels."""

import hashlib
import io
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import pillow_heif
from PIL import Image, ImageOps, UnidentifiedImageError

from ncenet.errors import brief

# Pillow's name for each format that we read, and its extension in a shard.
EXTENSIONS = {"JPEG": "jpg", "PNG": "png", "WEBP": "webp", "TIFF": "tiff", "BMP": "bmp", "GIF": "gif", "PPM": "ppm"}
EXTENSIONS |= {"HEIF": "heic"}
SUFFIXES = {f".{name}" for name in (*EXTENSIONS.values(), "jpeg", "jfif", "tif", "pgm", "heif")}
MAX_BYTES = 256 * 2**20
TOO_LARGE = f"over {MAX_BYTES // 2**20} MB"
MAX_PIXELS = 80_000_000
MAX_ASPECT = 4
DIGEST_BYTES = 16
THREAD_BYTES = 8 * 1024  # A smaller file decodes faster than it is handed to a thread.

pillow_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)


class BadImage(Exception):
    """A file that cannot be used as an image. The message is the reason."""


class Checked(NamedTuple):
    content: bytes
    extension: str  # The true one.
    pixels: np.ndarray | None


def decoders() -> ThreadPoolExecutor:
    """Pillow lets other threads run while it decodes."""
    return ThreadPoolExecutor(min(8, os.cpu_count() or 1))


def mapper(threads: ThreadPoolExecutor, size: int, count: int) -> Callable[..., Iterator[Any]]:
    """The faster `map` for decoding `count` files of `size` bytes in all."""
    return threads.map if size > THREAD_BYTES * count else map


def digest(content: bytes) -> bytes:
    """What identifies an image in manifests and in the token cache."""
    return hashlib.sha256(content).digest()[:DIGEST_BYTES]


def check(content: bytes, short_side: int | None = None) -> Checked:
    """Decode the whole file. With `short_side`, a file that is larger than its pixels also gives those of `decode`."""
    if len(content) > MAX_BYTES:
        raise BadImage(TOO_LARGE)
    try:
        image = _open(content)
        if image.width * image.height > MAX_PIXELS:
            raise BadImage(f"over {MAX_PIXELS // 10**6} megapixels")
        side = short_side if short_side and len(content) > 4 * short_side**2 else None
        upright = _upright_rgb(image, side or 1)
        pixels = _shrunk(upright, side) if side else None
    except UnidentifiedImageError:
        raise BadImage(f"not an image in any of {', '.join(EXTENSIONS)}") from None
    except Exception as error:  # Pillow's decoders raise many types on damaged files.
        raise BadImage(brief(error)) from error
    extension = EXTENSIONS.get(image.format or "", "jpg")  # Pillow calls a JPEG with several frames MPO.
    return Checked(content, extension, pixels)


def decode(content: bytes, short_side: int) -> np.ndarray:
    """uint8 [height, width, 3]. A larger image is shrunk to `short_side` here, so that little goes to the device."""
    return _shrunk(_upright_rgb(_open(content), short_side), short_side)


def _shrunk(image: Image.Image, short_side: int) -> np.ndarray:
    short = min(image.size)
    if max(image.size) > MAX_ASPECT * short:
        width, height = (min(side, MAX_ASPECT * short) for side in image.size)
        left, top = (image.width - width) // 2, (image.height - height) // 2
        image = image.crop((left, top, left + width, top + height))
    if short > short_side:
        size = image.width * short_side // short, image.height * short_side // short
        image = image.resize(size, Image.Resampling.BICUBIC)
    return np.asarray(image)


def encode_png(pixels: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def _open(content: bytes) -> Image.Image:
    return Image.open(io.BytesIO(content), formats=list(EXTENSIONS))


def _upright_rgb(image: Image.Image, short_side: int) -> Image.Image:
    image.draft(None, (2 * short_side, 2 * short_side))  # A large JPEG decodes at a fraction of its size.
    image.load()
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode == "F" or (image.mode == "I" and image.format == "TIFF"):
        raise BadImage("floating-point, signed or 32-bit pixels, which have no fixed range")
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey at 255.
        image = Image.fromarray((np.asarray(image) / 257).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")

"""Converting stored pixel values to the 8-bit sRGB image that a viewer would show, and detecting blank images."""

import io
from functools import lru_cache
from typing import Any

import numpy as np
from PIL import Image, ImageCms

from ncenet.data.formats import Deep

FULL_SCALES = (1, 2**8 - 1, 2**10 - 1, 2**12 - 1, 2**14 - 1, 2**16 - 1)  # 1 is the full scale of floats.
SAMPLE_PIXELS = 2**20  # The black and white levels are estimated from at most about this many pixels.
STRIP_PIXELS = 2**20  # A large image is converted in strips of this size, so that it is never copied whole.
# The next four values are on the scale of 0 to 255.
LIGHT_LEVEL = 200  # An outline that is lighter than this is invisible on white.
DARK_LEVEL = 32  # An image with almost no value above this counts as dark.
BLANK_CONTRAST = 3  # Compression alone can produce this much contrast.
NOISE_CONTRAST = 24  # Sensor noise alone can produce this much.


def displayed(deep: Deep) -> Image.Image:
    """Convert to 8 bits, with the range that the data uses mapped from black to white."""
    black, white = _levels(deep)
    if deep.white_is_zero:
        black, white = white, black
    colour = _scaled(deep.colour, black, white)
    if deep.alpha is None:
        return _image(colour)
    return _image(colour, _scaled(deep.alpha, 0, float(np.nanmax(deep.alpha))))


def stored(deep: Deep) -> Image.Image:
    """Convert uint16 to 8 bits on its full scale. Other types have no fixed scale, and go through `displayed`."""
    if deep.colour.dtype != np.uint16:
        return displayed(deep)
    if deep.alpha is not None:
        return _image(_high_byte(deep.colour), _high_byte(deep.alpha))
    return _image(_high_byte(deep.colour) if deep.colour.shape[2] == 3 else _scaled(deep.colour, 0, 2**16 - 1))


def _levels(deep: Deep) -> tuple[float, float]:
    """Estimate the values to show as black and white. A file does not say how many of its bits the sensor used."""
    step = 1 + int((deep.colour.shape[0] * deep.colour.shape[1] / SAMPLE_PIXELS) ** 0.5)
    sample = deep.colour[::step, ::step].astype(np.float64)
    valid = np.isfinite(sample) & (True if deep.alpha is None else deep.alpha[::step, ::step, None] > 0)
    if not valid.any():
        return 0, 1
    # Ignore a single value far from all others: it marks a border, missing data or a stamp, however large its area.
    # But if the rest is noise, that value is the subject. In noise, differences between neighbouring pixels have twice
    # the variance of the pixels.
    between = valid & (sample > sample[valid].min()) & (sample < sample[valid].max())
    sample[~valid] = 0
    steps, rest = np.diff(sample, axis=1)[between[:, 1:] & between[:, :-1]], sample[between]
    if steps.size and steps.var() < 1.6 * rest.var():
        valid &= (sample >= rest.min() - np.ptp(rest)) & (sample <= rest.max() + np.ptp(rest))
    sample[~valid] = sample[valid].min()
    if min(sample.shape[:2]) > 1:
        # Hot pixels and dead columns lie far outside the range that blocks of 2 x 2 pixels reach.
        blocks = sample[1:, 1:], sample[1:, :-1], sample[:-1, 1:], sample[:-1, :-1]
        low, high = np.maximum.reduce(blocks).min(), np.minimum.reduce(blocks).max()
        if high > low:
            sample = sample[(sample >= 2 * low - high) & (sample <= 2 * high - low)]
    low, high = float(sample.min()), float(sample.max())
    # Data that spans over half of a standard scale is shown on it. Other data is stretched, as scientific viewers do.
    return next(((0, full) for full in FULL_SCALES if low >= 0 and high <= full < 2 * (high - low)), (low, high))


def _scaled(values: np.ndarray, black: float, white: float) -> np.ndarray:
    result, rows = np.empty(values.shape, np.uint8), max(1, STRIP_PIXELS // values.shape[1])
    for top in range(0, len(values), rows):
        strip = (values[top : top + rows].astype(np.float64) - black) * (255 / (white - black or 1))
        result[top : top + rows] = np.nan_to_num(strip.clip(0, 255, out=strip), copy=False).round()
    return result


def _high_byte(values: np.ndarray) -> np.ndarray:
    return np.right_shift(values, 8, out=np.empty(values.shape, np.uint8), casting="unsafe")


def _image(colour: np.ndarray, alpha: np.ndarray | None = None) -> Image.Image:
    pixels = colour if alpha is None else np.dstack([colour, alpha])
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def reduced(image: Image.Image, factor: int) -> Image.Image:
    """Shrink an image of any mode as `image.reduce(factor)` does, without making a full-size copy."""
    mode = "RGBA" if image.has_transparency_data else "CMYK" if image.mode == "CMYK" else "RGB"
    result = Image.new(mode, (-(-image.width // factor), -(-image.height // factor)))
    rows = factor * max(1, STRIP_PIXELS // (image.width * factor))
    for top in range(0, image.height, rows):
        strip = image.crop((0, top, image.width, min(top + rows, image.height)))
        result.paste(strip.convert(mode).reduce(factor), (0, top // factor))
    return result


def needs_dark_background(image: Image.Image) -> bool:
    """Return whether an RGBA image is light where it borders on transparency, as white line art is."""
    alpha = np.asarray(image.getchannel("A"))
    if alpha.min() > 127 or not alpha.any():
        return False
    visible = np.pad(alpha > alpha.max() // 2, 1, "edge")
    inside = visible[:-2, 1:-1] & visible[2:, 1:-1] & visible[1:-1, :-2] & visible[1:-1, 2:]
    outline = np.asarray(image.convert("L"))[visible[1:-1, 1:-1] & ~inside]
    return bool(outline.size and np.median(outline) > LIGHT_LEVEL)


@lru_cache(8)
def to_srgb(profile: bytes, cmyk: bool) -> ImageCms.ImageCmsTransform | None:
    """Return the transform from an ICC profile to sRGB, or None if it is damaged or does not fit the pixels.

    Image viewers ignore such profiles too.
    """
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        mode = "CMYK" if cmyk else "L" if source.profile.xcolor_space == "GRAY" else "RGB"
        return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, TypeError, ImageCms.PyCMSError):
        return None


def is_blank(pixels: np.ndarray) -> bool:
    """Return whether RGB pixels are one flat colour, apart from sensor noise and, in a dark image, hot pixels."""
    image = Image.fromarray(pixels)
    contrast, dark = _contrast(image), np.count_nonzero(pixels > DARK_LEVEL) <= pixels.size // 2000
    # Noise covers the whole image, whereas a faint speck leaves most pixels at one value.
    noisy = contrast <= NOISE_CONTRAST and max(image.histogram()[:256]) < 0.9 * image.width * image.height
    if min(image.size) >= 16 and (dark or noisy):
        contrast = _contrast(image.resize((image.width // 8, image.height // 8), Image.Resampling.BOX))
    return contrast <= BLANK_CONTRAST


def _contrast(image: Image.Image) -> int:
    extrema: Any = image.getextrema()
    return max(high - low for low, high in extrema)


def is_noise(image: Image.Image) -> bool:
    """Return whether neighbouring pixels are uncorrelated, as in a dark frame whose levels were stretched.

    In such noise, the mean of n pixels has 1/n of their variance, and no pixel is an extreme outlier.
    """
    if min(image.size) < 64:  # Too few pixels to tell a faint picture from none.
        return False
    grey = image.convert("L").convert("F")
    variance, (low, high) = np.asarray(grey).var(), np.array(grey.getextrema())

    def scaled_variance(side: int) -> float:
        whole_blocks = 0, 0, grey.width // side * side, grey.height // side * side
        return np.asarray(grey.reduce(side, whole_blocks)).var() * side**2

    return (
        (high - low) ** 2 < 14**2 * variance
        and scaled_variance(2) < 1.25 * variance
        and scaled_variance(16) < 3 * variance
    )

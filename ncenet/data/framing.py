"""Choosing which part of an image the backbone sees, so that a subject outside the centre crop is not lost.

The centre crop suits an ordinary photo, as it shows a larger subject and less background. So the whole frame is
squeezed into the crop only if the subject seems to lie outside it. "Detail" here means the image gradient's magnitude.
"""

import numpy as np
from PIL import Image

GRID = 32  # Detail is measured with this many cells on the short side.
# Maps an aspect ratio (just over 3:2 and 16:9) to the most detail that the margins may have, relative to the crop's.
MARGIN_DETAIL = {1.55: 2.0, 1.8: 1.25}
EVEN_MARGIN_DETAIL = 5  # This limit applies instead when opposite margins have similar detail.
UNEVEN_RATIO = 2  # Opposite margins are uneven if one has this many times the detail of the other.
SUBJECT_RATIO = 4  # A square with this many times the detail of the rest of a long frame is its subject.
MAX_STRETCH = 1.5  # A frame up to this aspect ratio is stretched to fill the square.
FAINT = 0.05  # Differences below this fraction of the image's value range are ignored.


def framed(pixels: np.ndarray, size: int, short_side: int) -> np.ndarray:
    """Return a uint8 [height, width, 3] image whose centre crop contains the subject.

    That crop is the `size` x `size` one that is taken after the short side has been resized to `short_side`.
    """
    if pixels.shape[0] > pixels.shape[1]:
        return framed(pixels.swapaxes(0, 1), size, short_side).swapaxes(0, 1)
    if pixels.shape[0] < pixels.shape[1]:
        pixels = _without_empty_ends(pixels)
    if pixels.shape[1] > max(MARGIN_DETAIL) * pixels.shape[0]:
        pixels = _around_subject(pixels)
    return pixels if _crop_suffices(pixels, size / short_side) else _squeezed(pixels, size, short_side)


def _crop_suffices(pixels: np.ndarray, crop: float) -> bool:
    aspect = pixels.shape[1] / pixels.shape[0]
    if aspect > max(MARGIN_DETAIL):
        return False
    detail = _detail(pixels, GRID)
    side, in_crop = round(GRID * crop), np.zeros(detail.shape, dtype=bool)
    top, left = ((length - side) // 2 for length in detail.shape)
    in_crop[top : top + side, left : left + side] = True
    if not len(margins := detail[~in_crop]):
        return True
    if not np.median(margins):  # On a plain background, whatever is in the margins belongs to the subject.
        return margins.max() <= FAINT * np.ptp(pixels)
    limit = next(limit for longest, limit in MARGIN_DETAIL.items() if aspect <= longest)
    # A patterned background is busy all round, while a subject makes one side busier than the opposite one.
    sides = (detail[:, :left], detail[:, left + side :]), (detail[:top], detail[top + side :])
    levels = (sorted((one.mean(), other.mean())) for one, other in sides if one.size)
    uneven = any(high > UNEVEN_RATIO * low for low, high in levels)
    return margins.mean() <= (limit if uneven else EVEN_MARGIN_DETAIL) * detail[in_crop].mean()


def _detail(pixels: np.ndarray, rows: int) -> np.ndarray:
    """Return the gradient's magnitude on a grid of square cells. Averaging within each cell suppresses noise."""
    size = round(rows * pixels.shape[1] / pixels.shape[0]), rows
    cells = np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.BOX), np.float32)
    return np.abs(np.gradient(cells, axis=(0, 1))).sum(0).mean(-1)


def _around_subject(pixels: np.ndarray) -> np.ndarray:
    """Crop a wide frame to the square with far more detail than the rest. If there is none, return the frame."""
    (height, width, _), rows = pixels.shape, GRID // 2
    detail = _detail(pixels, rows)
    if not np.quantile(detail, 0.1):  # On a plain background, even the faint parts belong to the subject.
        return pixels
    columns = detail.mean(0)
    squares = np.convolve(columns, np.ones(rows) / rows, "valid")
    first = int(squares.argmax())
    # The subject's outline reaches two cells beyond the square.
    rest = np.delete(columns, slice(max(0, first - 2), first + rows + 2))
    if squares[first] < SUBJECT_RATIO * max(rest.mean(), rest.max() / 2):
        return pixels
    start = min(round(first * height / rows), width - height)
    return pixels[:, start : start + height]


def _squeezed(pixels: np.ndarray, size: int, short_side: int) -> np.ndarray:
    """Fit a whole wide frame into the centre crop of a square, which is padded with the frame's border colour.

    Stretching distorts the subject and padding shrinks it, so a very wide frame gets some of each.
    """
    aspect = pixels.shape[1] / pixels.shape[0]
    rows = max(1, round(size * min(1, max(MAX_STRETCH, aspect**0.5) / aspect)))
    border = np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])
    square = Image.new("RGB", (short_side, short_side), tuple(np.median(border, axis=0).astype(int).tolist()))
    frame = Image.fromarray(pixels).resize((size, rows), Image.Resampling.BICUBIC)
    square.paste(frame, ((short_side - size + 1) // 2, (short_side - rows + 1) // 2))
    return np.asarray(square)


def _without_empty_ends(pixels: np.ndarray) -> np.ndarray:
    """Drop the columns at each end of a wide frame that only repeat the outermost one, but leave at least a square."""
    height, width, _ = pixels.shape
    tolerance, overhang = FAINT * np.ptp(pixels), (width - height) // 2

    def repeats(columns: np.ndarray) -> int:
        differs = np.abs(columns - columns[:, :1].astype(np.int16)).max(0).max(1) > tolerance
        count = int(differs.argmax()) if differs.any() else len(differs)
        return count if count > 1 else 0

    ends = pixels, pixels[:, ::-1]
    if width <= max(MARGIN_DETAIL) * height and all(repeats(end[:, : overhang + 2]) <= overhang for end in ends):
        return pixels  # The centre crop has none of those columns.
    left, right = repeats(ends[0]), width - repeats(ends[1])
    kept = max(height, right - left)
    start = min(max(0, (left + right - kept) // 2), width - kept)
    return pixels[:, start : start + kept]

"""What each image format needs beyond `Image.open`: finding the file's one picture, whole and at its full depth."""

import io
import math
import re
import threading
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np
import pillow_heif
import simplejpeg
from PIL import ExifTags, Image, ImageFile, PngImagePlugin, UnidentifiedImageError

if TYPE_CHECKING:
    from tifffile import TiffFile, TiffPage

# Pillow's name for each format that we read, and its extension in a shard.
EXTENSIONS = {"JPEG": "jpg", "PNG": "png", "WEBP": "webp", "TIFF": "tiff", "BMP": "bmp", "GIF": "gif", "PPM": "ppm"}
EXTENSIONS |= {"AVIF": "avif", "HEIF": "heic"}
MAX_PIXELS = 80_000_000
MAX_DECODED_BYTES = 8 * MAX_PIXELS
TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
PNG_DEPTH_BYTE = 24
JPEG_END = b"\xff\xd9"
JPEG_EXIF = re.compile(rb"(\xff\xe1..)Exif(?=\0\0)", re.DOTALL)
_ONE_LAZY_IMAGE = threading.Lock()

pillow_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
# Pillow's own limit of 1 MB also applies to colour profiles, and those of printers and scanners are larger.
PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, 32 * 2**20)


class BadImage(Exception):
    """A file that cannot be used as an image. The message is the reason."""


class BlankImage(BadImage):
    """A whole, readable picture that shows nothing."""


class Deep(NamedTuple):
    """High-bit-depth pixels: any type other than 8-bit unsigned integers."""

    colour: np.ndarray  # [height, width, 1 or 3]
    alpha: np.ndarray | None = None
    white_is_zero: bool = False


class Picture:
    """The picture in a file. Only the header is read until `load` is called."""

    def __init__(self, content: bytes, least_side: int) -> None:
        """A large JPEG will decode at a fraction of its size, with at least `least_side` pixels on each side."""
        self._image: Image.Image | None = None
        self._content, self._page = content, None
        index = 0
        if content.startswith(TIFF_STARTS):
            import tifffile

            page = _main_page(tifffile.TiffFile(io.BytesIO(content), is_lsm=False, is_ndpi=False, is_scanimage=False))
            self._page, index = page if _is_deep(page) else None, page.index
            self.extension, self.area = EXTENSIONS["TIFF"], _area(page)
        if self._page is None:
            self._image = image = _open(content)
            if image.format in ("GIF", "PNG", "WEBP", "AVIF") and getattr(image, "is_animated", False):
                raise BadImage("an animation: save the frame that you mean as a file of its own")
            if index:
                image.seek(index)
            # Pillow's name for a JPEG with a preview or a depth map is MPO.
            self.extension, self.area = EXTENSIONS.get(image.format or "", "jpg"), image.width * image.height
        if self.area > MAX_PIXELS:
            raise BadImage(f"over {MAX_PIXELS // 10**6} megapixels")
        if self._image and self._image.draft(None, (least_side, least_side)) and "progressive" not in self._image.info:
            self.area = self._image.width * self._image.height  # A progressive one still needs memory for all of it.

    def load(self) -> Image.Image | Deep:
        if self._page is not None:
            return _deep_tiff(self._page)
        image, content = self._image, self._content
        assert image is not None
        if image.mode.startswith("I") or image.mode == "F":
            values = np.asarray(image)[..., None]
            return Deep(values.astype(np.uint16) if image.mode == "I" else values)  # Mode I is a 16-bit PGM here.
        # Pillow reduces 16-bit colour to 8 bits, which leaves four levels of 10-bit data.
        if image.format == "PNG" and content[PNG_DEPTH_BYTE] == 16:
            import imagecodecs

            values = imagecodecs.png_decode(content)
            return Deep(values) if values.shape[2] == 3 else Deep(values[..., :-1], values[..., -1])
        if content.startswith(b"P6") and (tile := cast(ImageFile.ImageFile, image).tile[0]).args == ("RGB", 2**16 - 1):
            values = np.frombuffer(content, ">u2", 3 * self.area, tile.offset).astype(np.uint16)
            return Deep(values.reshape(image.height, image.width, 3))
        image.load()
        return image

    def close(self) -> None:
        """Release the loaded pixels."""
        self._image = self._page = None

    @property
    def profile(self) -> bytes | None:
        """The embedded ICC profile."""
        return self._image.info.get("icc_profile") if self._image else self._page and self._page.iccprofile

    @property
    def orientation(self) -> int:
        """The EXIF orientation of the loaded pixels. Damaged metadata counts as upright."""
        tag = ExifTags.Base.Orientation
        with suppress(Exception):  # Pillow's EXIF parser raises many types.
            if self._page is not None:
                return int(self._page.tags[tag].value)
            if self._image is not None:
                return int(self._image.getexif()[tag])
        return 1

    def is_cut_off(self) -> bool:
        """Return whether a loaded JPEG's data stops early. With an end marker, Pillow silently fills in the rest."""
        image, content = self._image, self._content
        if image is None or self.extension != "jpg":
            return False
        corner = np.array(image.getpixel((image.width - 1, image.height - 1)))
        # libjpeg fills in mid-grey. Only a file that ends in that, or in zeros, is worth decoding again.
        if (abs(corner - 127.5) > 1).any() and not content.endswith(bytes(64) + JPEG_END):
            return False
        unpadded = content.removesuffix(JPEG_END).rstrip(b"\0") + JPEG_END
        return bool(_jpeg_warning(content) and re.search("premature end|instead of RST", _jpeg_warning(unpadded)))


class PictureInMemory(Picture):
    """A caller's PIL image or array. It is never changed."""

    def __init__(self, source: Image.Image | Deep) -> None:
        self._source, self._content, self._page, self.extension = source, b"", None, ""
        self._image = source if isinstance(source, Image.Image) else None
        self.area = math.prod(source.size if isinstance(source, Image.Image) else source.colour.shape[:2])
        if not 0 < self.area <= MAX_PIXELS:
            raise BadImage(f"over {MAX_PIXELS // 10**6} megapixels" if self.area else "it has no pixels")

    def load(self) -> Image.Image | Deep:
        if isinstance(self._source, Deep):
            return self._source
        with _ONE_LAZY_IMAGE:  # Pillow reads a file on first use, and threads may share the image.
            try:
                self._source.load()
            except (AssertionError, AttributeError) as error:
                raise BadImage("its file was closed before its pixels were read") from error
        is_deep = self._source.mode.startswith("I") or self._source.mode == "F"
        return Deep(np.asarray(self._source)[..., None]) if is_deep else self._source


Source = bytes | Image.Image | Deep


def open_picture(source: Source, least_side: int) -> Picture:
    return Picture(source, least_side) if isinstance(source, bytes) else PictureInMemory(source)


def _open(content: bytes) -> ImageFile.ImageFile:
    try:
        return Image.open(io.BytesIO(content), formats=list(EXTENSIONS))
    except UnidentifiedImageError:
        if not (exif := content.startswith(b"\xff\xd8") and JPEG_EXIF.search(content)):
            raise BadImage(f"not an image in any of {', '.join(EXTENSIONS)}") from None
    # Pillow gives up on a JPEG whose EXIF resolution is malformed. So it sees the EXIF data only once the file is open.
    image = _open(JPEG_EXIF.sub(rb"\1Skip", content))
    image.info["exif"] = content[exif.end(1) : exif.start() + 2 + int.from_bytes(exif[1][2:])]
    return image


def _jpeg_warning(content: bytes) -> str:
    try:
        simplejpeg.decode_jpeg(content, min_height=1, min_width=1, strict=True)
    except ValueError as error:
        return str(error)
    return ""


def _main_page(tiff: "TiffFile") -> "TiffPage":
    """Return the page that is not a thumbnail, a level of a pyramid or a mask."""
    from tifffile import PHOTOMETRIC

    pages = [page.aspage() for page in tiff.pages[:64]]
    main = [page for page in pages if not page.is_reduced and not page.is_mask]
    largest = max(main or pages, key=_area)
    main = [page for page in main if not _is_thumbnail(page, largest)]
    nested = [inner.aspage() for page in pages for inner in page.pages or []]
    mosaic = any(page.photometric in (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW) for page in pages + nested)
    is_preview = any(_area(inner) > _area(largest) for inner in nested)
    tiff.filehandle.seek(8)
    if mosaic or is_preview or tiff.is_dng or tiff.filehandle.read(2) == b"CR":  # The last is Canon's mark.
        raise BadImage("a camera RAW file: develop it to JPEG or TIFF")
    if len(main) > 1 or (tiff.imagej_metadata or {}).get("images", 1) > 1 or pages[0].imagedepth > 1:
        raise BadImage("a TIFF with several pages: save each as a file of its own")
    return largest


def _area(page: "TiffPage") -> int:
    return page.imagewidth * page.imagelength


def _is_thumbnail(page: "TiffPage", of: "TiffPage") -> bool:
    """Recognise a thumbnail by its size, because not every TIFF writer marks it."""
    scale = page.imagewidth / of.imagewidth
    return scale <= 0.5 and abs(page.imagelength - scale * of.imagelength) <= 1


def _is_deep(page: "TiffPage") -> bool:
    return page.photometric in (0, 1, 2) and page.dtype not in (np.uint8, np.bool_)  # Two kinds of grey, and RGB.


def _deep_tiff(page: "TiffPage") -> Deep:
    colours = 3 if page.photometric == 2 else 1
    has_alpha = tuple(page.extrasamples[:1]) in ((1,), (2,))
    if page.samplesperpixel > colours + has_alpha and colours == 1:
        raise BadImage(f"a TIFF with {page.samplesperpixel} channels that are not colours: save it as grey or RGB")
    if page.nbytes > MAX_DECODED_BYTES:
        raise BadImage(f"over {MAX_DECODED_BYTES // 10**6} MB once decoded")
    values = page.asarray(maxworkers=1)
    values = np.moveaxis(values, page.axes.index("S"), -1) if "S" in page.axes else values[..., None]
    return Deep(values[..., :colours], values[..., colours] if has_alpha else None, page.photometric == 0)

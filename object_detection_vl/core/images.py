"""Decode images as a viewer shows them, resize them, and encode them for a model."""

import base64
import io
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from PIL import ExifTags, Image, ImageOps, ImageSequence

from object_detection_vl.core import pdf
from object_detection_vl.core.bit_depth import reduce_bit_depth, restore_contrast
from object_detection_vl.core.box_ops import ImageSize
from object_detection_vl.core.pdf import MAX_PAGES
from object_detection_vl.errors import InputError
from object_detection_vl.utils.hashing import compute_file_digest

MAX_PIXELS = 150_000_000
IMAGE_SUFFIXES = frozenset({".jpg", ".jpeg", ".jfif", ".png", ".webp", ".avif", ".bmp", ".gif", ".tif", ".tiff"})
MULTI_PAGE_SUFFIXES = frozenset({".pdf", ".tif", ".tiff"})
PAGE_SEPARATOR = "#page="
# Pillow would pass other formats, such as EPS, to external programs.
_PILLOW_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "BMP", "GIF", "TIFF")
_MAX_DRAWING_COLORS = 4096
_FIRST_TRANSPOSED_ORIENTATION = 5
_REDUCED_RESOLUTION_FLAG = 1


class Page(NamedTuple):
    """One page of a PDF or a multi-page TIFF. `number` starts at 1."""

    path: Path
    number: int

    def __str__(self) -> str:
        return f"{self.path}{PAGE_SEPARATOR}{self.number}"


ImageFile = Path | bytes | Page


@dataclass(frozen=True)
class ImageHeader:
    """The stored size of an image and its EXIF orientation, from 1 to 8."""

    stored_size: ImageSize
    orientation: int

    @property
    def size(self) -> ImageSize:
        """The size after the EXIF orientation is applied."""
        return self.stored_size[::-1] if self.orientation >= _FIRST_TRANSPOSED_ORIENTATION else self.stored_size


@dataclass(frozen=True)
class EncodedImage:
    """The bytes of an image file."""

    data: bytes
    format: Literal["png", "jpeg"]

    @property
    def suffix(self) -> str:
        """The file name suffix, with its dot."""
        return ".jpg" if self.format == "jpeg" else ".png"

    def to_data_url(self) -> str:
        """Return the image as a base64 `data:` URL."""
        return f"data:image/{self.format};base64,{base64.b64encode(self.data).decode()}"


def list_pages(path: Path) -> list[Path | Page]:
    """Return the pages of a PDF or a multi-page TIFF, or `[path]` for a file with a single image."""
    if path.suffix.lower() not in MULTI_PAGE_SUFFIXES:
        return [path]
    if _is_pdf(path):
        return [Page(path, number) for number in range(1, pdf.count_pages(path) + 1)]
    with _open_file(path, str(path)) as image:
        numbers = _list_tiff_page_numbers(image, str(path))
    return [path] if len(numbers) == 1 else [Page(path, number) for number in numbers]


def read_header(file: ImageFile, name: str) -> ImageHeader:
    """Read the size and orientation of `file` without decoding it. `name` identifies it in errors."""
    if isinstance(file, Page) and _is_pdf(file.path):
        size = pdf.read_page_size(file.path, file.number)
        _check_pixel_count(size, name)
        return ImageHeader(size, 1)
    with _open_image(file, name) as image:
        return ImageHeader(image.size, _read_orientation(image))


def read_image(file: ImageFile, name: str, max_side: int | None = None) -> Image.Image:
    """Decode `file` as an upright RGB image with no side over `max_side` pixels. `name` identifies it in errors."""
    if isinstance(file, Page) and _is_pdf(file.path):
        _check_pixel_count(pdf.read_page_size(file.path, file.number), name)
        return fit_image(pdf.render_page(file.path, file.number), max_side)
    with _open_image(file, name) as image:
        if max_side:
            image.draft(None, compute_fitted_size(image.size, max_side))
        has_16_bit_color = _has_16_bit_color(image)
        image.load()
        if _read_orientation(image) != 1:
            ImageOps.exif_transpose(image, in_place=True)
        rgb_image = convert_to_rgb(image)
    if has_16_bit_color:
        rgb_image = restore_contrast(rgb_image)
    rgb_image.info = {}
    return fit_image(rgb_image, max_side)


def read_encoded_image(file: ImageFile, name: str) -> tuple[EncodedImage, ImageSize]:
    """Return the bytes of `file` if every tool displays them alike, else a new encoding of the upright RGB image."""
    image = read_image(file, name)
    if isinstance(file, Page):
        return encode_image(image), image.size
    with _open_image(file, name) as stored:
        is_portable = stored.mode in ("RGB", "L") and not (stored.has_transparency_data or _has_16_bit_color(stored))
        if is_portable and stored.format in ("JPEG", "PNG") and _read_orientation(stored) == 1:
            data = file if isinstance(file, bytes) else file.read_bytes()
            return EncodedImage(data, "png" if stored.format == "PNG" else "jpeg"), image.size
    return encode_image(image), image.size


def compute_image_digest(file: ImageFile) -> str:
    """Return a digest that changes when `file` does, without decoding it."""
    if isinstance(file, Page):
        return f"{compute_file_digest(file.path)}-{file.number}"
    return compute_file_digest(file)


def decode_data_url(url: str, max_side: int | None = None) -> Image.Image:
    """Decode the image in a base64 `data:` URL."""
    return read_image(base64.b64decode(url.partition(",")[2]), "data URL", max_side)


def encode_image(image: Image.Image) -> EncodedImage:
    """Encode a drawing as PNG, and a photograph as JPEG, which is about six times smaller."""
    if not image.getcolors(_MAX_DRAWING_COLORS):
        return encode_jpeg(image, quality=92)
    buffer = io.BytesIO()
    image.save(buffer, "PNG", compress_level=3)
    return EncodedImage(buffer.getvalue(), "png")


def encode_jpeg(image: Image.Image, quality: int) -> EncodedImage:
    """Encode `image` as JPEG with a `quality` from 1 to 100."""
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=quality)
    return EncodedImage(buffer.getvalue(), "jpeg")


def convert_to_rgb(image: Image.Image) -> Image.Image:
    """Convert any mode to RGB. Unlike Pillow, scale values of over 8 bits, and composite transparency on white."""
    if image.mode.startswith(("I", "F")):
        image = reduce_bit_depth(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def compute_fitted_size(size: ImageSize, max_side: int) -> ImageSize:
    """Return `size`, scaled down if necessary so that no side exceeds `max_side`."""
    scale = min(1.0, max_side / max(size))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def fit_image(image: Image.Image, max_side: int | None) -> Image.Image:
    """Return `image`, scaled down if necessary so that no side exceeds `max_side`."""
    return resize_image(image, compute_fitted_size(image.size, max_side)) if max_side else image


def resize_image(image: Image.Image, size: ImageSize) -> Image.Image:
    """Return `image` at exactly `size`."""
    return image if image.size == size else image.resize(size, Image.Resampling.LANCZOS, reducing_gap=3)


def _is_pdf(path: Path) -> bool:
    return path.suffix.lower() == ".pdf"


def _has_16_bit_color(image: Image.Image) -> bool:
    """Return whether an image that is not loaded yet has 16 bits for each of its RGB channels."""
    return any("RGB;16" in str(tile.args) for tile in getattr(image, "tile", ())[:1])


def _check_pixel_count(size: ImageSize, name: str) -> None:
    if size[0] * size[1] > MAX_PIXELS:
        raise InputError(f"{name}: the image is {size[0]}x{size[1]}, over {MAX_PIXELS:,} pixels. Reduce or split it.")


@contextmanager
def _open_image(file: ImageFile, name: str) -> Iterator[Image.Image]:
    with _open_file(file.path if isinstance(file, Page) else file, name) as image:
        # The first page reports a file whose other pages cannot be listed, so that they are not omitted silently.
        if image.format == "TIFF" and (not isinstance(file, Page) or file.number == 1):
            page_count = len(_list_tiff_page_numbers(image, name))
            if page_count > 1 and not isinstance(file, Page):
                raise InputError(f"{name} has several pages. Name one, as in {Path(name).name}{PAGE_SEPARATOR}1.")
        if isinstance(file, Page):
            image.seek(file.number - 1)
        _check_pixel_count(image.size, name)
        yield image


@contextmanager
def _open_file(source: Path | bytes, name: str) -> Iterator[Image.Image]:
    try:
        with Image.open(io.BytesIO(source) if isinstance(source, bytes) else source, formats=_PILLOW_FORMATS) as image:
            yield image
    except InputError:
        raise
    except Image.DecompressionBombError:
        raise InputError(f"{name}: the image has over {MAX_PIXELS:,} pixels. Reduce or split it.") from None
    except (OSError, SyntaxError, ValueError, EOFError, TypeError, LookupError, struct.error) as error:
        raise InputError(f"{name}: the image cannot be read ({error}). Replace or remove it.") from None


def _list_tiff_page_numbers(image: Image.Image, name: str) -> list[int]:
    """Return the frame numbers, from 1, without those of thumbnails and pyramid levels."""
    numbers = []
    for number, frame in enumerate(ImageSequence.Iterator(image), 1):
        if number > MAX_PAGES:
            raise InputError(f"{name} has over {MAX_PAGES:,} pages. Split it.")
        subfile_type = getattr(frame, "tag_v2", {}).get(ExifTags.Base.NewSubfileType, 0)
        if number == 1 or not subfile_type & _REDUCED_RESOLUTION_FLAG:
            numbers.append(number)
    if getattr(getattr(image, "tag_v2", None), "next", 0):  # Pillow ends the list at a directory that it cannot read.
        raise InputError(f"{name}: the list of pages is truncated. Replace or remove it.")
    image.seek(0)
    return numbers


def _read_orientation(image: Image.Image) -> int:
    if image.format == "TIFF":  # Pillow applies a TIFF's orientation itself, and reports the upright size.
        return 1
    with suppress(SyntaxError, ValueError, struct.error):  # Viewers ignore corrupt EXIF data.
        orientation = image.getexif().get(ExifTags.Base.Orientation)
        if orientation in range(1, 9):
            return int(orientation or 1)
    return 1

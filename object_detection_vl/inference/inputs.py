"""The images that a detector accepts: files, directories, pages, PIL images and arrays."""

import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from object_detection_vl.core.box_ops import ImageSize
from object_detection_vl.core.images import Page, convert_to_rgb, list_pages, read_header, read_image
from object_detection_vl.errors import InputError
from object_detection_vl.formats.directory import list_image_files

ImageInput = str | os.PathLike[str] | Image.Image | np.ndarray
SingleImage = Path | Page | Image.Image


def list_images(images: ImageInput | Iterable[ImageInput]) -> list[SingleImage]:
    """Return each image of `images`. A directory gives its images, and a PDF or a multi-page TIFF its pages."""
    if isinstance(images, str | os.PathLike):
        return list(list_input_files(Path(images)))
    if is_image_in_memory(images):
        return [_convert_image(images)]
    if not isinstance(images, Iterable) or isinstance(images, bytes):
        raise InputError(f"An image must be a path, a PIL image or an RGB array, got {type(images).__name__}.")
    results: list[SingleImage] = []
    for image in images:
        if not isinstance(image, str | os.PathLike):
            results.append(_convert_image(image))
        else:
            results += list_input_files(Path(image)) if Path(image).is_dir() else _list_pages(Path(image))
    return results


def is_image_in_memory(images: object) -> bool:
    """Return whether `images` is one PIL image or one array, and not a batch of arrays."""
    return isinstance(images, Image.Image) or (isinstance(images, np.ndarray) and images.ndim < 4)


def list_input_files(path: Path) -> list[Path | Page]:
    """Return every image, and every page of each PDF and multi-page TIFF, in the file or directory `path`."""
    paths = list_image_files(path) if path.is_dir() else [path]
    if not paths or not path.exists():
        raise InputError(f"{path} has no image or PDF.")
    return [page for file in paths for page in _list_pages(file)]


def load_image(image: SingleImage, max_side: int | None) -> tuple[ImageSize, Image.Image]:
    """Return the size of the upright original, and the image. A file is decoded at no more than `max_side`."""
    if isinstance(image, Image.Image):
        try:
            upright = convert_to_rgb(ImageOps.exif_transpose(image))
        except (OSError, ValueError, AssertionError) as error:  # Pillow asserts that the file is still open.
            raise InputError(f"The PIL image cannot be decoded, or its file is closed: {error!r}.") from None
        upright.info = {}
        return upright.size, upright
    return read_header(image, str(image)).size, read_image(image, str(image), max_side)


def _list_pages(path: Path) -> list[Path | Page]:
    try:
        return list_pages(path)
    except InputError:  # Reading it again reports the error as this file's result, and the others still run.
        return [Page(path, 1)]


def _convert_image(image: object) -> Image.Image:
    if isinstance(image, Image.Image):
        return image
    if not isinstance(image, np.ndarray):
        raise InputError(f"An image must be a path, a PIL image or an RGB array, got {type(image).__name__}.")
    if image.dtype != np.uint8 or image.ndim < 2 or image.shape[2:] not in ((), (3,), (4,)) or not image.size:
        raise InputError(
            f"An image array must be uint8, in RGB order and of shape (height, width, 3), got {image.dtype} of shape "
            f"{image.shape}."
        )
    return Image.fromarray(image)

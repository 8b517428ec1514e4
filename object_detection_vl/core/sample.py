"""`Sample`: an image with its ground truth, as every source returns it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec
from PIL import Image

from object_detection_vl.core.box_ops import ImageSize
from object_detection_vl.core.boxes import BoxRecord
from object_detection_vl.core.target import Target

PixelWindow = tuple[int, int, int, int]
"""Left, top, right and bottom, in pixels."""


class CocoIds(NamedTuple):
    """How a detector's results name an image and its classes. A class that is not evaluated has the name `None`."""

    image_id: int | str | None
    class_names: Mapping[Any, str | None]


class Tile(msgspec.Struct, frozen=True, omit_defaults=True):
    """The position of a tile in its original image. Answer keys store it, so that reports can merge the tiles.

    Attributes:
        image_id: ID of the original image.
        image_size: Size of the original image.
        window: The tile, in pixels of the original image.
        tile_count: Number of tiles of the original image.
        image_ground_truth: Ground truth of the original image. Only its first tile stores this.
    """

    image_id: str
    image_size: ImageSize
    window: PixelWindow
    tile_count: int
    image_ground_truth: list[BoxRecord] | None = None


@dataclass(frozen=True)
class _NamedImage:
    """The first two arguments of `Sample`."""

    id: str
    image: Image.Image


@dataclass(frozen=True)
class Sample(Target, _NamedImage):
    """An image with its `Target`: `Sample(id, image, boxes, categories)`.

    Attributes:
        id: Identifies the sample within its source.
        image: An upright RGB image.
        style: The kind of image, by which reports group scores.
        tile: The position in the original image, if the sample is a tile.
    """

    style: str = ""
    tile: Tile | None = None

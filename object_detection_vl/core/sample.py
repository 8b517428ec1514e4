"""`Sample`: an image with its ground truth, as every source returns it."""

from dataclasses import dataclass

import msgspec
from PIL import Image

from object_detection_vl.core.box_ops import ImageSize
from object_detection_vl.core.boxes import Boxes, BoxRecord

PixelWindow = tuple[int, int, int, int]
"""Left, top, right and bottom, in pixels."""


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
class Sample:
    """An image with its ground truth and the request to make about it.

    Attributes:
        id: Identifies the sample within its source.
        image: An upright RGB image.
        boxes: The ground truth. With a `query`, only the objects that it refers to.
        categories: The categories that the prompt requests; some may be absent from the image. They are not shown
            with a `query`. With `has_captions` they may be empty, which requests every object.
        style: The kind of image, by which reports group scores.
        query: A referring expression, which the prompt requests in place of `categories`.
        query_type: The kind of `query`, by which reports group scores.
        has_captions: Whether the labels are free text, which is compared by similarity instead of equality.
        tile: The position in the original image, if the sample is a tile.
    """

    id: str
    image: Image.Image
    boxes: Boxes
    categories: tuple[str, ...]
    style: str = ""
    query: str | None = None
    query_type: str = ""
    has_captions: bool = False
    tile: Tile | None = None

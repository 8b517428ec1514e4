"""The words for an object's attributes, and the conditions under which an image shows those attributes."""

import math
from typing import Literal, get_args

from object_detection_vl.facades.annotation import ProjectedObject
from object_detection_vl.facades.building.appearance import JOINERY_COLORS
from object_detection_vl.facades.config import Style
from object_detection_vl.facades.scene import Category, Trait

ColorName = Literal["green", "brown", "red", "blue"]
Proportion = Literal["wide", "tall"]

PLURALS: dict[Category, str] = {"window": "windows", "door": "doors", "balcony": "balconies"}
ORDINALS = ("first", "second", "third", "fourth", "fifth")
TRUE_COLOR_STYLES: tuple[Style, ...] = ("flat",)
"""Lighting and white balance shift the colors of a photo, so only these styles have text that names a color."""
MIN_LEGIBLE_PIXELS = 12
MIN_LEGIBLE_FRACTION = 0.5
MIN_ASPECT_RATIO = 1.15
"""An object whose sides have a smaller ratio is neither wide nor tall."""
COLOR_NAMES: tuple[ColorName, ...] = get_args(ColorName)
"""The names of the first `JOINERY_COLORS`. The others are neutral, and have no unambiguous name."""


def is_legible(item: ProjectedObject) -> bool:
    """Return whether `item` is complete, large and visible enough for a viewer to determine its attributes."""
    x1, y1, x2, y2 = item.box
    is_large_enough = min(x2 - x1, y2 - y1) >= MIN_LEGIBLE_PIXELS
    return is_large_enough and not item.is_clipped and item.visible_fraction >= MIN_LEGIBLE_FRACTION


def shows_trait(item: ProjectedObject, trait: Trait) -> bool:
    """Return whether `item` has `trait` and the image shows it."""
    _, y1, _, y2 = item.box
    if trait == "pediment" and y1 < (y2 - y1) / 2:  # The top edge of the image may clip it.
        return False
    return trait in item.attributes.traits and is_legible(item)


def get_color_name(item: ProjectedObject) -> ColorName | None:
    """Return the color of a door or of a window's shutters, or `None` if it has none or a neutral one."""
    color = item.attributes.joinery_color
    if color is None:
        return None
    index = min(range(len(JOINERY_COLORS)), key=lambda index: math.dist(color, JOINERY_COLORS[index]))
    return COLOR_NAMES[index] if index < len(COLOR_NAMES) else None


def classify_proportion(item: ProjectedObject) -> Proportion | None:
    """Return whether `item` is clearly wide or tall, both on the facade and in the image, or else `None`."""
    if item.is_clipped or not item.is_labeled:
        return None
    x1, y1, x2, y2 = item.box
    ratios = ((x2 - x1) / (y2 - y1), item.bounds.width / item.bounds.height)
    if min(ratios) >= MIN_ASPECT_RATIO:
        return "wide"
    return "tall" if max(ratios) <= 1 / MIN_ASPECT_RATIO else None

"""Referring expressions whose answers the scene graph defines exactly.

Each `_iterate_*` function yields the expressions of one kind that the image determines. It omits an expression if a
tie, a crop or an occlusion would let a viewer select other objects.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, NamedTuple

from object_detection_vl.facades.annotation import ProjectedObject, SceneAnnotation
from object_detection_vl.facades.config import Style
from object_detection_vl.facades.language.vocabulary import (
    COLOR_NAMES,
    ORDINALS,
    PLURALS,
    TRUE_COLOR_STYLES,
    ColorName,
    classify_proportion,
    get_color_name,
    is_legible,
    shows_trait,
)
from object_detection_vl.facades.rng import SceneRng
from object_detection_vl.facades.scene import Category, Shape, Trait

QueryType = Literal[
    "shape", "attribute", "color", "storey", "shape and storey", "order", "size", "relation", "category"
]

EMPTY_PROBABILITY = 1 / 7
MIN_SEPARATION_METERS = 0.15
"""Positions that are closer than this are a tie."""
MIN_AREA_RATIO = 1.4
"""Areas with a smaller ratio are a tie."""
UNSELECTIVE_WEIGHT = 0.1
"""The relative weight of an expression that selects every object of its category."""

_DETERMINERS = ("the", "the", "all", "all the", "any")
_SHAPES: dict[Category, tuple[Shape, ...]] = {
    "window": ("rectangular", "arched", "round"),
    "door": ("rectangular", "arched"),
    "balcony": (),
}
_SHAPE_WORDINGS: dict[Shape, tuple[str, ...]] = {
    "rectangular": ("rectangular {}", "{} with a rectangular outline"),
    "arched": ("arched {}", "{} with an arched top", "arch-topped {}"),
    "round": ("round {}", "circular {}"),
}
_TRAIT_WORDINGS: dict[Category, dict[Trait, tuple[str, ...]]] = {
    "window": {
        "open shutters": ("windows with open shutters", "windows flanked by open shutters"),
        "closed shutters": ("windows with closed shutters", "windows whose shutters are closed"),
        "blind": ("windows with a lowered roller blind", "windows partly covered by a roller blind"),
        "pediment": ("windows under a triangular pediment", "windows topped by a triangular pediment"),
        "dormer": ("dormer windows", "windows set in a dormer"),
    },
    "door": {"garage": ("garage doors", "doors that close a garage")},
    "balcony": {"solid parapet": ("balconies with a solid parapet", "balconies that have a solid front")},
}
_CONFUSABLE_TRAITS: dict[Trait, Trait] = {"closed shutters": "blind", "blind": "closed shutters", "pediment": "dormer"}
_CONFUSABLE_COLORS: dict[ColorName, ColorName] = {"red": "brown", "brown": "red"}


class ReferringQuery(NamedTuple):
    """An expression, its kind, and the objects of `category` that it selects, which may be none."""

    text: str
    query_type: QueryType
    category: Category
    objects: Sequence[ProjectedObject]


class _Expression(NamedTuple):
    """Equivalent noun phrases without a determiner, and what they select."""

    wordings: Sequence[str]
    objects: Sequence[ProjectedObject]
    is_singular: bool = False


@dataclass(frozen=True)
class _Context:
    annotation: SceneAnnotation
    category: Category
    style: Style

    @property
    def plural(self) -> str:
        return PLURALS[self.category]

    def list_objects(self, category: Category | None = None) -> list[ProjectedObject]:
        return [item for item in self.annotation.objects if item.category == (category or self.category)]


def sample_referring_query(
    rng: SceneRng, annotation: SceneAnnotation, category: Category, style: Style, *, is_empty: bool
) -> ReferringQuery | None:
    """Return a query that selects no object if `is_empty` and otherwise at least one, or `None` if there is none."""
    context = _Context(annotation, category, style)
    object_count = sum(item.is_labeled for item in context.list_objects())
    candidates: list[tuple[QueryType, _Expression]] = []
    weights: list[float] = []
    for query_type, iterate_expressions in _EXPRESSION_KINDS.items():
        expressions = [
            expression
            for expression in iterate_expressions(context)
            if is_empty != bool(expression.objects) and all(item.is_labeled for item in expression.objects)
        ]
        for expression in expressions:
            is_unselective = len(expression.objects) == object_count
            candidates.append((query_type, expression))
            weights.append((UNSELECTIVE_WEIGHT if is_unselective else 1) / len(expressions))
    if not candidates:
        return None
    query_type, expression = rng.choices(candidates, weights)[0]
    determiner = "the" if expression.is_singular else rng.choice(_DETERMINERS)
    return ReferringQuery(f"{determiner} {rng.choice(expression.wordings)}", query_type, category, expression.objects)


def _iterate_category(context: _Context) -> Iterator[_Expression]:
    objects = [item for item in context.list_objects() if item.is_labeled]
    yield _Expression((context.plural, f"{context.plural} in the image"), objects)


def _iterate_outlines(context: _Context, objects: Sequence[ProjectedObject]) -> Iterator[_Expression]:
    for shape in _SHAPES[context.category]:
        selected = [item for item in objects if item.attributes.shape == shape]
        if all(map(is_legible, selected)):
            yield _Expression([wording.format(context.plural) for wording in _SHAPE_WORDINGS[shape]], selected)


def _iterate_shapes(context: _Context) -> Iterator[_Expression]:
    objects = context.list_objects()
    yield from _iterate_outlines(context, objects)
    proportions = [classify_proportion(item) for item in objects]
    if context.category != "balcony" and None not in proportions:
        for proportion, comparison in (("wide", "wider than they are tall"), ("tall", "taller than they are wide")):
            selected = [item for item, other in zip(objects, proportions) if other == proportion]
            yield _Expression((f"{context.plural} that are {comparison}",), selected)


def _iterate_attributes(context: _Context) -> Iterator[_Expression]:
    objects = context.list_objects()
    present_traits = {trait for item in objects for trait in item.attributes.traits}
    for trait, wordings in _TRAIT_WORDINGS[context.category].items():
        if trait == "blind" and context.style == "photo":  # The glass texture of any window may show a blind.
            continue
        selected = [item for item in objects if trait in item.attributes.traits]
        if _CONFUSABLE_TRAITS.get(trait) not in present_traits and all(shows_trait(item, trait) for item in selected):
            yield _Expression(wordings, selected)


def _iterate_colors(context: _Context) -> Iterator[_Expression]:
    if context.style not in TRUE_COLOR_STYLES or context.category == "balcony":
        return
    objects = context.list_objects()
    names = [get_color_name(item) for item in objects]
    for name in COLOR_NAMES:
        selected = [item for item, other in zip(objects, names) if other == name]
        if name in _CONFUSABLE_COLORS and _CONFUSABLE_COLORS[name] in names:
            continue
        wordings = (f"windows with {name} shutters", f"windows whose shutters are {name}")
        if context.category == "door":
            wordings = (f"{name} doors", f"doors painted {name}")
        if all(map(is_legible, selected)):
            yield _Expression(wordings, selected)


def _iterate_storey_phrases(context: _Context) -> Iterator[_Expression]:
    """Yield prepositional phrases, each with the objects of one storey. Numbering is explicit, as usage varies."""
    storey_count = context.annotation.storey_count
    if storey_count is None:
        return

    def select_storey(index: int) -> list[ProjectedObject]:
        return [item for item in context.list_objects() if item.attributes.storey_index == index]

    if select_storey(0):  # Otherwise the ground floor may have shopfronts, which are not labeled.
        yield _Expression(("on the ground floor", "on the ground storey", "on the lowest floor"), select_storey(0))
    has_attic = any(item.attributes.storey_index is None for item in context.annotation.objects)
    if has_attic or storey_count == 1:
        return
    yield _Expression(
        ("on the top floor", "on the highest storey", "on the uppermost floor"), select_storey(storey_count - 1)
    )
    for index in range(1, min(storey_count - 1, len(ORDINALS))):
        ordinal = ORDINALS[index]
        wordings = (f"on the {ordinal} storey from the bottom", f"on floor {index + 1}, counting the ground floor as 1")
        yield _Expression(wordings, select_storey(index))


def _iterate_storeys(context: _Context) -> Iterator[_Expression]:
    for storey in _iterate_storey_phrases(context):
        yield _Expression([f"{context.plural} {phrase}" for phrase in storey.wordings], storey.objects)


def _iterate_shapes_on_storeys(context: _Context) -> Iterator[_Expression]:
    shape_count = len({item.attributes.shape for item in context.list_objects()})
    for storey in _iterate_storey_phrases(context):
        for shape in _iterate_outlines(context, storey.objects):
            if shape_count > 1 or not shape.objects:
                yield _Expression([f"{shape.wordings[0]} {phrase}" for phrase in storey.wordings], shape.objects)


def _iterate_orders(context: _Context) -> Iterator[_Expression]:
    noun = context.category
    for side in ("left", "right"):
        ranked = sorted(context.list_objects(), key=lambda item: item.box[0] + item.box[2], reverse=side == "right")
        if len(ranked) > 1 and all(_are_side_by_side(ranked[0], item) for item in ranked[1:]):
            yield _Expression((f"{side}most {noun}", f"{noun} farthest to the {side}"), ranked[:1], is_singular=True)
        for storey in _iterate_storey_phrases(context):
            row = [item for item in ranked if item in storey.objects]
            if len(row) < 2 or not all(_compute_gap(*pair) > 0 for pair in pairwise(row)):
                continue
            for index, ordinal in enumerate(ORDINALS[: len(row) + 1]):
                wordings = [f"{ordinal} {noun} from the {side} {phrase}" for phrase in storey.wordings]
                yield _Expression(wordings, row[index : index + 1], is_singular=True)


def _iterate_sizes(context: _Context) -> Iterator[_Expression]:
    objects = sorted(context.list_objects(), key=lambda item: _compute_areas(item)[0])
    if len(objects) < 2 or any(item.is_clipped or not item.is_labeled for item in objects):
        return
    noun = context.category
    if all(_is_clearly_larger(objects[-1], item) for item in objects[:-1]):
        yield _Expression((f"largest {noun}", f"biggest {noun}"), objects[-1:], is_singular=True)
    if all(_is_clearly_larger(item, objects[0]) for item in objects[1:]):
        yield _Expression((f"smallest {noun}", f"{noun} with the least area"), objects[:1], is_singular=True)


def _iterate_relations(context: _Context) -> Iterator[_Expression]:
    doors = context.list_objects("door")
    if context.category != "door" and doors and all(map(is_legible, doors)):
        yield from _iterate_door_relations(context, doors)
    balconies = context.list_objects("balcony")
    if context.category == "window" and all(map(is_legible, balconies)):
        selected = [item for item in context.list_objects() if any(_is_behind(item, other) for other in balconies)]
        yield _Expression(("windows behind a balcony", "windows that have a balcony in front of them"), selected)


def _iterate_door_relations(context: _Context, doors: Sequence[ProjectedObject]) -> Iterator[_Expression]:
    plural = context.plural
    objects = context.list_objects()
    selected = [item for item in objects if any(_is_above(item, door) for door in doors)]
    if all(item in selected or _compute_gap(item, door) > 0 for item in objects for door in doors):
        yield _Expression((f"{plural} above a door", f"{plural} that have a door straight below them"), selected)
    if len(doors) > 1:
        return
    door = doors[0]
    for side in ("left", "right"):
        # Each offset is positive if the object is entirely on this side, first in meters and then in pixels.
        offsets = [(door.bounds.left - item.bounds.right, door.box[0] - item.box[2]) for item in objects]
        if side == "right":
            offsets = [(item.bounds.left - door.bounds.right, item.box[0] - door.box[2]) for item in objects]
        if all(abs(meters) >= MIN_SEPARATION_METERS and meters * pixels > 0 for meters, pixels in offsets):
            selected = [item for item, (meters, _) in zip(objects, offsets) if meters > 0]
            wordings = (f"{plural} entirely to the {side} of the door", f"{plural} that lie wholly {side} of the door")
            yield _Expression(wordings, selected)


def _compute_gap(first: ProjectedObject, second: ProjectedObject) -> float:
    """Return the horizontal distance in meters between two objects, which is negative if they overlap."""
    return max(first.bounds.left - second.bounds.right, second.bounds.left - first.bounds.right)


def _are_side_by_side(first: ProjectedObject, second: ProjectedObject) -> bool:
    """Return whether two objects are horizontally disjoint, both on the facade and in the image."""
    pixel_gap = max(first.box[0] - second.box[2], second.box[0] - first.box[2])
    return _compute_gap(first, second) >= MIN_SEPARATION_METERS and pixel_gap > 0


def _is_above(item: ProjectedObject, other: ProjectedObject) -> bool:
    return other.bounds.left < item.bounds.center_x < other.bounds.right and item.bounds.bottom > other.bounds.bottom


def _is_behind(window: ProjectedObject, balcony: ProjectedObject) -> bool:
    return _is_above(window, balcony) and window.bounds.bottom < balcony.bounds.top + MIN_SEPARATION_METERS


def _compute_areas(item: ProjectedObject) -> tuple[float, float]:
    """Return the area of the box in square meters and in pixels."""
    x1, y1, x2, y2 = item.box
    return item.bounds.width * item.bounds.height, (x2 - x1) * (y2 - y1)


def _is_clearly_larger(item: ProjectedObject, other: ProjectedObject) -> bool:
    return all(
        area >= MIN_AREA_RATIO * other_area for area, other_area in zip(_compute_areas(item), _compute_areas(other))
    )


_EXPRESSION_KINDS: dict[QueryType, Callable[[_Context], Iterator[_Expression]]] = {
    "shape": _iterate_shapes,
    "attribute": _iterate_attributes,
    "color": _iterate_colors,
    "storey": _iterate_storeys,
    "shape and storey": _iterate_shapes_on_storeys,
    "order": _iterate_orders,
    "size": _iterate_sizes,
    "relation": _iterate_relations,
    "category": _iterate_category,
}

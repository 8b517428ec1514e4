"""Short captions of objects, from the attributes that the image shows."""

from object_detection_vl.facades.annotation import ProjectedObject, SceneAnnotation
from object_detection_vl.facades.config import Style
from object_detection_vl.facades.language.vocabulary import (
    TRUE_COLOR_STYLES,
    classify_proportion,
    get_color_name,
    is_legible,
    shows_trait,
)
from object_detection_vl.facades.scene import Trait

_TRAIT_PHRASES: dict[Trait, str] = {
    "open shutters": "open {color}shutters",
    "closed shutters": "closed {color}shutters",
    "blind": "a lowered blind",
    "pediment": "a pediment",
    "solid parapet": "a solid parapet",
}
_NOUN_MODIFIERS: tuple[Trait, ...] = ("dormer", "garage")


def build_caption(item: ProjectedObject, annotation: SceneAnnotation, style: Style) -> str:
    """Return a caption such as "tall window with open green shutters on the ground floor".

    It always contains the category, and it omits whatever the image does not show.
    """
    words: list[str] = _describe_appearance(item, style) if is_legible(item) else [item.category]
    storey_index = item.attributes.storey_index
    if annotation.storey_count is not None and annotation.storey_count > 1 and storey_index is not None:
        words.append("on the ground floor" if storey_index == 0 else "on an upper floor")
    return " ".join(words)


def _describe_appearance(item: ProjectedObject, style: Style) -> list[str]:
    color = get_color_name(item) if style in TRUE_COLOR_STYLES else None
    words: list[str] = []
    if item.category == "door" and color:
        words.append(color)
    if item.attributes.shape != "rectangular":
        words.append(item.attributes.shape)
    elif item.category == "window":
        words.append(classify_proportion(item) or "rectangular")
    words += [trait for trait in _NOUN_MODIFIERS if shows_trait(item, trait)]
    words.append(item.category)
    phrases = [phrase for trait, phrase in _TRAIT_PHRASES.items() if shows_trait(item, trait)]
    if phrases:
        words += ["with", " and ".join(phrases).format(color=f"{color} " if color else "")]
    elif item.category == "balcony":
        words.append("with a railing")
    return words

"""Check referring expressions and captions against logic that reads only their text, the boxes and the geometry."""

import re
from collections import Counter
from itertools import count
from typing import NamedTuple, get_args

import numpy as np
import pytest

from object_detection_vl.facades import CATEGORIES, GeneratorConfig, SceneRng, generate_facade
from object_detection_vl.facades.annotation import annotate_scene, project_instances
from object_detection_vl.facades.camera import create_orthographic_camera
from object_detection_vl.facades.config import DIFFICULTY_CONFIGS
from object_detection_vl.facades.drawing.pipeline import sample_drawing_scene
from object_detection_vl.facades.drawing.rasterizer import draw_instance_mask
from object_detection_vl.facades.language.captions import build_caption
from object_detection_vl.facades.language.referring import QueryType, sample_referring_query
from object_detection_vl.facades.scene import compute_bounds

ORDINALS = ["first", "second", "third", "fourth", "fifth"]
COLOR_PATTERN = r"\b(green|blue|red|brown)\b"


class ReferenceObject(NamedTuple):
    category: str
    box: tuple
    storey_index: int
    features: set


def name_color(color):
    red, green, blue = color
    if max(color) < 68 or min(color) > 120:
        return "neutral"
    if blue > green + 8:
        return "blue"
    if green > red:
        return "green"
    return "red" if red > 1.9 * green else "brown"


def list_features(scene, instance):
    """Derive the features of `instance` from its geometry and its dressing, without reading its attributes."""
    outline = instance.prototype[0].polygon
    bounds = compute_bounds(outline)
    features = {"rectangular" if len(outline) == 4 else "arched" if outline[0][1] == outline[1][1] else "round"}
    if instance.role == "balcony":
        return {"solid"} if compute_bounds(instance.prototype[1].polygon).width == bounds.width else set()
    if instance.role == "door":
        leaf = next(extrusion for extrusion in instance.prototype[2:] if extrusion.material.finish != "glass")
        features.add(name_color(leaf.material.color))
        return features | {"garage"} if bounds.width > 2.2 else features
    screens = [extrusion for extrusion in instance.prototype if extrusion.material.finish == "slats"]
    if len(screens) == 2:
        features |= {"closed", name_color(screens[0].material.color)}
    elif screens:
        features.add("blind")
    for other in scene.instances:
        if other.role != "fabric" or other[1:4] != instance[1:4]:
            continue
        for extrusion in other.prototype:
            if extrusion.material.finish == "slats":
                features |= {"open", name_color(extrusion.material.color)}
            elif len(extrusion.polygon) == 3 and extrusion.back <= 0:
                features.add("dormer" if extrusion.back < 0 else "pediment")
    return features


def list_reference_objects(scene, camera, annotation):
    labeled_boxes = {item.box for item in annotation.objects if item.is_labeled}
    instances = [instance for instance in scene.instances if instance.role in CATEGORIES]
    boxes = project_instances(instances, camera)[0].clip(0, camera.size * 2).tolist()
    objects = []
    for instance, box in zip(instances, boxes):
        center_y = instance.y + 0.7 * compute_bounds(instance.prototype[0].polygon).top
        if instance.role == "balcony":
            center_y += 1.4
        storey_index = int(np.searchsorted(scene.floor_levels[1:], center_y))
        if tuple(box) in labeled_boxes:
            objects.append(ReferenceObject(instance.role, tuple(box), storey_index, list_features(scene, instance)))
    return objects


def find_storey_index(text, scene):
    if match := re.search(r"floor (\d)", text):
        return int(match[1]) - 1
    if match := re.search(r"(\w+) storey from the bottom", text):
        return ORDINALS.index(match[1])
    if re.search("ground|lowest", text):
        return 0
    return len(scene.floor_levels) - 2 if re.search("top floor|highest|uppermost", text) else None


def get_center_x(item):
    return (item.box[0] + item.box[2]) / 2


def get_size(item):
    return item.box[2] - item.box[0], item.box[3] - item.box[1]


def evaluate_expression(text, scene, objects):
    """Return the boxes that `text` selects."""
    category = {"wind": "window", "door": "door", "balc": "balcony"}[re.search("wind|door|balc", text)[0]]
    doors = [item.box for item in objects if item.category == "door"]
    balconies = [item.box for item in objects if item.category == "balcony"]
    selected = [item for item in objects if item.category == category]
    if (storey_index := find_storey_index(text, scene)) is not None:
        selected = [item for item in selected if item.storey_index == storey_index]
    feature_text = text.replace("circular", "round").replace("arch-topped", "arched")
    for feature in re.findall(
        r"\b(rectangular|arched|round|open|closed|blind|pediment|dormer|garage|solid|green|blue|red|brown)\b",
        feature_text,
    ):
        selected = [item for item in selected if feature in item.features]
    predicates = {
        "an upper floor": lambda item: item.storey_index > 0,
        "wider than|^wide ": lambda item: get_size(item)[0] > get_size(item)[1],
        "taller than|^tall ": lambda item: get_size(item)[0] < get_size(item)[1],
        "above a door|door straight below": lambda item: any(
            x1 < get_center_x(item) < x2 and item.box[1] < y1 for x1, y1, x2, _ in doors
        ),
        "left of the door": lambda item: all(item.box[2] < door[0] for door in doors),
        "right of the door": lambda item: all(item.box[0] > door[2] for door in doors),
        "behind a balcony|balcony in front": lambda item: any(
            x1 < get_center_x(item) < x2 and y1 - 0.13 * (y2 - y1) < item.box[3] < y2 for x1, y1, x2, y2 in balconies
        ),
    }
    for pattern, predicate in predicates.items():
        if re.search(pattern, text):
            selected = list(filter(predicate, selected))
    if match := re.search(r"(\w+) \w+ from the (left|right)|(left|right)most|farthest to the (left|right)", text):
        index = ORDINALS.index(match[1] or "first")
        selected = sorted(selected, key=get_center_x, reverse="right" in match.groups())[index : index + 1]
    if re.search("largest|biggest|smallest|least area", text):
        selected = sorted(selected, key=lambda item: np.prod(get_size(item)), reverse="gest" in text)[:1]
    return {item.box for item in selected}


def annotate_drawing(scene, camera):
    return annotate_scene(scene, camera, draw_instance_mask(scene, camera), CATEGORIES)


def sample_queries(annotation, style="flat", repeat_count=2):
    rng = SceneRng(len(annotation.objects))
    requests = [(category, is_empty) for category in ("window", *CATEGORIES) for is_empty in (False, True)]
    queries = [
        sample_referring_query(rng, annotation, category, style, is_empty=is_empty)
        for category, is_empty in requests * repeat_count
    ]
    return [query for query in queries if query]


@pytest.fixture(scope="module")
def drawings():
    difficulties = [DIFFICULTY_CONFIGS["medium"], DIFFICULTY_CONFIGS["hard"]]
    views = [sample_drawing_scene(SceneRng(seed), difficulties[seed % 2], 800) for seed in range(200)]
    return [(scene, camera, annotate_drawing(scene, camera)) for scene, camera in views]


def test_every_kind_of_expression_selects_the_objects_that_its_text_describes(drawings):
    nonempty_counts = Counter()
    for scene, camera, annotation in drawings:
        objects = list_reference_objects(scene, camera, annotation)
        for query in sample_queries(annotation):
            assert {item.box for item in query.objects} == evaluate_expression(query.text, scene, objects), query.text
            if query.objects:
                nonempty_counts[query.query_type] += 1
    assert all(nonempty_counts[query_type] >= 5 for query_type in get_args(QueryType)), nonempty_counts


def test_captions_state_only_true_features(drawings):
    stated_features = set()
    for scene, camera, annotation in drawings:
        references = {item.box: item for item in list_reference_objects(scene, camera, annotation)}
        for item in annotation.objects:
            if item.is_labeled:
                caption = build_caption(item, annotation, "flat")
                assert item.category in caption
                assert evaluate_expression(caption, scene, [references[item.box]]) == {item.box}, caption
                stated_features |= set(caption.split())
    assert stated_features >= {"arched", "round", "open", "closed", "dormer", "garage", "green", "ground", "upper"}


def test_storeys_are_not_mentioned_if_the_ground_floor_is_cropped(drawings):
    scenes = [scene for scene, _, annotation in drawings if (annotation.storey_count or 0) > 1][:15]
    assert len(scenes) == 15
    for scene in scenes:
        camera = create_orthographic_camera(scene.subject, 800)
        camera.pose[1, 3] += scene.subject.height * 0.3 + 0.3 / camera.projection[1, 1]
        for query in sample_queries(annotate_drawing(scene, camera)):
            assert not re.search("floor|storey", query.text)


def test_superlatives_are_not_used_for_ties(drawings):
    superlative_count = 0
    for _, _, annotation in drawings[:100]:
        for query in sample_queries(annotation):
            if not re.search("leftmost|rightmost|farthest|gest|smallest|least", query.text):
                continue
            (selected,) = query.objects
            others = [item for item in annotation.objects if item.category == query.category and item != selected]
            if query.query_type == "size":
                assert all(abs(np.log(np.prod(get_size(item)) / np.prod(get_size(selected)))) > 0.3 for item in others)
            else:
                assert all(item.box[0] > selected.box[2] or item.box[2] < selected.box[0] for item in others)
            superlative_count += 1
    assert superlative_count > 20


@pytest.mark.parametrize("queries", ["referring", "captions"])
def test_line_drawings_never_mention_color(queries):
    config = GeneratorConfig(("door",), style="line", difficulty="easy", image_size=192, queries=queries)
    facades = [generate_facade(SceneRng(seed), config) for seed in range(100)]
    assert not re.search(COLOR_PATTERN, " ".join(f"{facade.query} {facade.boxes.labels}" for facade in facades))


def test_photo_expressions_mention_no_color_or_blind(drawings):
    texts = [query.text for _, _, annotation in drawings[:60] for query in sample_queries(annotation, "photo")]
    assert not re.search(f"{COLOR_PATTERN}|blind", " ".join(texts))


def test_about_one_query_in_seven_selects_nothing():
    config = GeneratorConfig(style="flat", image_size=192, queries="referring")
    facades = [generate_facade(SceneRng(seed), config) for seed in range(280)]
    assert 28 <= sum(len(facade.boxes) == 0 for facade in facades) <= 52
    assert len({facade.query for facade in facades}) > 90


def test_photos_have_referring_expressions():
    config = GeneratorConfig(style="photo", difficulty="easy", image_size=256, queries="referring")
    facade = next(facade for seed in count() if len((facade := generate_facade(SceneRng(seed), config)).boxes))
    assert "window" in facade.query
    assert set(facade.boxes.labels) == {"window"}

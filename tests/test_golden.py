"""Digests of generated samples, prompts and scores. A change to a sample requires a new `facades.VERSION`.

Run this file as a script to rewrite the digests.
"""

import hashlib
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from object_detection_vl import Boxes, Sample, open_source, parse, score
from object_detection_vl.config import PromptConfig
from object_detection_vl.dialects import build_prompt
from object_detection_vl.facades import SceneRng
from object_detection_vl.facades.config import DIFFICULTY_CONFIGS
from object_detection_vl.facades.photo.framing import sample_photo_scene

GOLDEN_FILE = Path(__file__).parent / ".data/golden.json"
CATEGORIES = ["window", "door", "balcony"]
DIALECT_NAMES = ["qwen3", "qwen2.5", "qwen2", "gemini", "paligemma", "internvl", "glm"]


def round_floats(value):
    """Convert nested sequences to lists and round floats, whose last bits depend on the math library."""
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [round_floats(item) for item in value]
    return round(value, 6) + 0.0 if isinstance(value, float) else value


def compute_digest(value):
    return hashlib.sha256(json.dumps(round_floats(value)).encode()).hexdigest()[:16]


def digest_drawn_images():
    source = open_source(categories=CATEGORIES, image_size=320)
    return [compute_digest(hashlib.sha256(source[index].image.tobytes()).hexdigest()) for index in range(40)]


def digest_drawn_labels():
    source = open_source(categories=CATEGORIES, image_size=320)
    return [compute_digest(source[index].boxes.to_records()) for index in range(40)]


def digest_photo_scenes():
    """Pixels depend on the GL driver, so the scene and the camera are hashed instead."""
    digests = []
    for seed in range(24):
        scene, camera = sample_photo_scene(SceneRng(seed), list(DIFFICULTY_CONFIGS.values())[seed % 3], "mixed", 640)
        digests.append(compute_digest([scene.instances, camera.pose, camera.projection, camera.size]))
    return digests


def digest_drawn_text():
    sources = [open_source(categories=CATEGORIES, image_size=320, queries=mode) for mode in ("referring", "captions")]
    samples = [source[index] for source in sources for index in range(12)]
    return [compute_digest([sample.query, sample.boxes.to_records()]) for sample in samples]


def digest_prompts():
    sample = Sample("id", Image.new("RGB", (644, 476)), Boxes(), tuple(CATEGORIES))
    configs = [PromptConfig(dialect=name, image_size=644) for name in DIALECT_NAMES]
    return [compute_digest(build_prompt(sample, config).text) for config in configs]


def digest_scores():
    rng = np.random.default_rng(0)
    digests = []
    for _ in range(30):
        corners = rng.integers(50, 800, (8, 2))
        xyxy = np.hstack([corners, corners + rng.integers(50, 150, (8, 2))])
        labels = rng.choice(CATEGORIES[:2], 8).tolist()
        ground_truth = [{"bbox_2d": box, "label": label} for box, label in zip(xyxy.tolist(), labels)]
        jittered = (xyxy + rng.integers(-20, 20, (8, 4))).tolist()
        predictions = [{"bbox_2d": jittered[index], "label": labels[index]} for index in rng.integers(8, size=7)]
        results = [
            score(parse(json.dumps(predictions)), Boxes.from_records(ground_truth), reward)
            for reward in ("smooth", "strict", "soft_f1")
        ]
        metrics = [results[0].metrics[name] for name in ("precision", "recall", "f1", "f1_50_95", "mean_iou")]
        digests.append(compute_digest([result.total for result in results] + metrics))
    return digests


DIGEST_FUNCTIONS = [
    digest_drawn_images,
    digest_drawn_labels,
    digest_drawn_text,
    digest_photo_scenes,
    digest_prompts,
    digest_scores,
]


@pytest.mark.parametrize("function", DIGEST_FUNCTIONS)
def test_digests_match_golden_file(function):
    assert function() == json.loads(GOLDEN_FILE.read_text())[function.__name__]


if __name__ == "__main__":
    digests = {function.__name__: function() for function in DIGEST_FUNCTIONS}
    GOLDEN_FILE.write_text(json.dumps(digests, indent=1) + "\n")

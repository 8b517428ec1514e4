"""The article's recipe, which the training benchmarks take as their baseline."""

import tomllib
from pathlib import Path

from object_detection_vl.finetuning.config import TrainConfig

SETTINGS = tomllib.loads((Path(__file__).parents[1] / "examples/article.toml").read_text())


def build_article_config(grpo=None, **settings):
    return TrainConfig(**SETTINGS | settings | {"grpo": SETTINGS["grpo"] | (grpo or {})})

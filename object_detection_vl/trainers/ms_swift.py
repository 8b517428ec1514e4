"""Reward functions for ms-swift, and JSON Lines files in its layout. examples/swift_plugin.py registers the rewards."""

import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from object_detection_vl.config import DEFAULT_SOURCE, RewardConfig
from object_detection_vl.registries import REWARDS
from object_detection_vl.scoring import AnswerKey
from object_detection_vl.trainers.example_dataset import ExampleDataset
from object_detection_vl.utils.files import create_atomic


class Reward:
    """An ms-swift reward function. `args` is ms-swift's own, and the other arguments are fields of `RewardConfig`."""

    def __init__(self, args: Any = None, **settings: Any) -> None:
        self.config = RewardConfig.from_options(settings)

    def __call__(
        self, completions: Sequence[str], solution: Sequence[str], is_truncated: Sequence[bool] | None = None, **_: Any
    ) -> list[float]:
        """Return the total reward of each completion."""
        rows = zip(completions, solution, is_truncated or [False] * len(completions), strict=True)
        return [AnswerKey.from_json(key).score(reply, self.config, truncated=flag).total for reply, key, flag in rows]


def register(orms: dict[str, Any], **settings: Any) -> None:
    """Add `detection_<name>` for each built-in reward, and `detection` for `settings`, to ms-swift's registry."""
    RewardConfig.from_options(settings)
    orms["detection"] = partial(Reward, **settings)
    for name in REWARDS:
        orms[f"detection_{name}"] = partial(Reward, **settings | {"reward": name})


def write_jsonl(path: str | Path, source: Any = DEFAULT_SOURCE, count: int | None = None, **settings: Any) -> None:
    """Write a new JSON Lines file. The other arguments are those of `ExampleDataset.open`."""
    examples = ExampleDataset.open(source, count, **settings)
    with create_atomic(Path(path)) as file:
        for example in examples:
            row = {
                "messages": example.prompt.to_tagged_messages(),
                "images": [example.prompt.image_url],
                "solution": example.key.to_json(),
            }
            file.write(json.dumps(row).encode() + b"\n")

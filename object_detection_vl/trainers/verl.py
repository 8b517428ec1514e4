"""A reward function for verl, and Parquet files in its layout."""

from itertools import batched
from pathlib import Path
from typing import Any

from object_detection_vl.config import DEFAULT_SOURCE, RewardConfig
from object_detection_vl.evaluation.example import Example
from object_detection_vl.scoring import AnswerKey
from object_detection_vl.trainers.example_dataset import ExampleDataset
from object_detection_vl.utils.files import create_atomic

_ROW_GROUP_SIZE = 100
_VERL_ARGUMENTS = ("reward_router_address", "reward_model_tokenizer")
"""verl's reward managers pass these beside the user's `reward_kwargs`."""


def compute_score(
    data_source: str, solution_str: str, ground_truth: str, extra_info: Any = None, **options: Any
) -> dict[str, float]:
    """Return the reward as `score`, with its parts and metrics. `options` are the fields of `RewardConfig`."""
    config = RewardConfig.from_options({name: options[name] for name in options if name not in _VERL_ARGUMENTS})
    result = AnswerKey.from_json(ground_truth).score(solution_str, config)
    return {"score": result.total, "format": result.format, "geometry": result.geometry, **result.metrics}


def write_parquet(path: str | Path, source: Any = DEFAULT_SOURCE, count: int | None = None, **settings: Any) -> None:
    """Write a new Parquet file. The other arguments are those of `ExampleDataset.open`."""
    import pyarrow.parquet

    examples = ExampleDataset.open(source, count, **settings)
    schema = pyarrow.Table.from_pylist([_build_row(0, examples[0])]).schema
    rows = (_build_row(index, example) for index, example in enumerate(examples))
    with create_atomic(Path(path)) as file, pyarrow.parquet.ParquetWriter(file, schema) as writer:
        for row_group in batched(rows, _ROW_GROUP_SIZE):
            writer.write_table(pyarrow.Table.from_pylist(list(row_group), schema))


def _build_row(index: int, example: Example) -> dict[str, Any]:
    return {
        "data_source": "object-detection-vl",
        "prompt": example.prompt.to_tagged_messages(),
        "images": [{"bytes": example.prompt.encoded_image.data}],
        "ability": "detection",
        "reward_model": {"style": "rule", "ground_truth": example.key.to_json()},
        "extra_info": {"index": index, "id": example.sample.id},
    }

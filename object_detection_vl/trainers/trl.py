"""A reward function and a dataset for TRL's `GRPOTrainer`."""

from collections.abc import Sequence
from functools import lru_cache, partial
from statistics import fmean
from typing import Any, Literal, get_args

from object_detection_vl.config import DEFAULT_SOURCE, RewardConfig
from object_detection_vl.errors import check_choice
from object_detection_vl.scoring import AnswerKey, Score
from object_detection_vl.trainers.example_dataset import ExampleDataset
from object_detection_vl.utils.messages import get_completion_text

RewardPart = Literal["total", "format", "geometry"]
_SCORE_CACHE_SIZE = 512


class Reward:
    """A TRL reward function. `Reward()` returns the total, and `Reward("format")` or `Reward("geometry")` one part.

    The parts are unweighted. The keyword arguments are the fields of `RewardConfig`.
    """

    def __init__(self, part: RewardPart = "total", **settings: Any) -> None:
        check_choice("part", part, get_args(RewardPart))
        self.__name__: str = part
        self.config = RewardConfig.from_options(settings)

    def __call__(
        self,
        completions: Sequence[Any],
        answer_key: Sequence[str],
        truncated: Sequence[bool] | None = None,
        log_metric: Any = None,
        **_: Any,
    ) -> list[float]:
        """Return the reward of each completion, and log the mean of each metric."""
        scores = self.compute_scores(completions, answer_key, truncated)
        if log_metric and self.__name__ != "format":
            for name in scores[0].metrics:
                log_metric(name, fmean(result.metrics[name] for result in scores))
        return [getattr(result, self.__name__) for result in scores]

    def compute_scores(
        self, completions: Sequence[Any], answer_keys: Sequence[str], truncated: Sequence[bool] | None = None
    ) -> list[Score]:
        """Score each completion against its serialized key. `truncated` marks those that reached the token limit."""
        options = tuple(self.config.get_reward_options().items())
        rows = zip(completions, answer_keys, truncated or [False] * len(completions), strict=True)
        return [_score_reply(get_completion_text(reply), key, options, truncated=flag) for reply, key, flag in rows]


@lru_cache(maxsize=_SCORE_CACHE_SIZE)
def _score_reply(reply: str, answer_key: str, options: tuple[tuple[str, Any], ...], *, truncated: bool) -> Score:
    """Score a reply once for all the parts of its reward."""
    return AnswerKey.from_json(answer_key).score(
        reply, RewardConfig.model_construct(**dict(options)), truncated=truncated
    )


def dataset(source: Any = DEFAULT_SOURCE, count: int | None = None, **settings: Any) -> Any:
    """Return a lazy `datasets.Dataset` with the columns `id`, `prompt`, `image` and `answer_key`.

    The arguments are those of `ExampleDataset.open`, or `source` is an `ExampleDataset`.
    """
    import datasets

    examples = source if isinstance(source, ExampleDataset) else ExampleDataset.open(source, count, **settings)
    rows = datasets.Dataset.from_dict({"index": range(len(examples))})
    rows.set_transform(partial(_build_columns, examples))
    return rows


def _build_columns(examples: ExampleDataset, batch: dict[str, list[int]]) -> dict[str, list[Any]]:
    batch_examples = [examples[index] for index in batch["index"]]
    return {
        "id": [example.sample.id for example in batch_examples],
        "prompt": [example.prompt.to_template_messages() for example in batch_examples],
        "image": [example.prompt.image for example in batch_examples],
        "answer_key": [example.key.to_json() for example in batch_examples],
    }

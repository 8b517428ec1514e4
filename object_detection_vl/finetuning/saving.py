"""Write the inference settings and the model card beside a trained model's weights."""

import json
from pathlib import Path

import yaml

from object_detection_vl.config import PromptConfig
from object_detection_vl.evaluation.records import read_runs
from object_detection_vl.evaluation.statistics import format_ratio
from object_detection_vl.finetuning.plan import RunPlan
from object_detection_vl.models.loading import get_base_model_path
from object_detection_vl.scoring.metrics import sum_counts
from object_detection_vl.utils.manifest import write_manifest

MODEL_CARD_FILE = "README.md"


def save_trained_model(plan: RunPlan, directory: Path) -> None:
    """Add `odvl-settings.yaml` and a model card to `directory`, which holds the weights."""
    config = plan.config
    source = plan.data.training.source
    sample = plan.data.training[0].sample
    settings = PromptConfig.extract_from(config).model_dump() | {
        "categories": list(source.categories or sample.categories),
        "queries": "captions" if sample.has_captions else config.queries,
        "tile_size": source.tile_size,
        "max_tokens": plan.max_tokens,
        "chat_template_kwargs": config.chat_template_kwargs,
        **config.get_reward_options(),
    }
    write_manifest(directory, settings)
    (directory / MODEL_CARD_FILE).write_text(_format_model_card(plan), encoding="utf-8")


def _format_model_card(plan: RunPlan) -> str:
    config = plan.config
    base_model = get_base_model_path(plan.model_path) or plan.model_path
    metadata = {"pipeline_tag": "image-text-to-text", "tags": ["object-detection", "object-detection-vl"]}
    if not Path(base_model).exists():
        metadata["base_model"] = base_model
    rows = []
    for run in read_runs(plan.output_directory)[0]:
        counts = sum_counts(rollout.rescore().counts for rollout in run.rollouts)
        name = run.name.rpartition(": ")[2]
        scores = " | ".join(map(format_ratio, (counts.precision, counts.recall, counts.f1)))
        rows.append(f"| {name} | {len(run.rollouts)} | {scores} |")
    training = plan.data.training
    summary = {
        "base model": config.model,
        "method": config.method,
        "source": config.source,
        "training samples": "infinite" if training.source.length is None else len(training),
        "example prompt": training[0].prompt.text,
    }
    lines = [
        f"---\n{yaml.safe_dump(metadata)}---\n",
        "# Object detector\n",
        "A vision-language model fine-tuned with object-detection-vl. Run it with `odvl detect IMAGES -m DIRECTORY`.\n",
        "## Data\n",
        _format_json_block(summary),
        "## Scores\n",
        "Greedy decoding on held-out samples, pooled at IoU 0.5.\n",
        "| Evaluation | Samples | Precision | Recall | F1 |\n| --- | --- | --- | --- | --- |",
        *rows,
        "\n## Settings\n",
        _format_json_block(plan.manifest),
    ]
    return "\n".join(lines)


def _format_json_block(value: object) -> str:
    """Return a fenced block. JSON escapes line breaks, so no value can close the fence."""
    return f"```json\n{json.dumps(value, indent=2, ensure_ascii=False)}\n```\n"

"""Write the inference settings and the model card beside a trained model's weights."""

import json
from pathlib import Path
from typing import Any

import yaml

from object_detection_vl.config import PromptConfig, SourceConfig
from object_detection_vl.evaluation.records import VALIDATION_FILE, describe_validation, read_runs, read_stage_curves
from object_detection_vl.evaluation.statistics import format_ratio
from object_detection_vl.finetuning.plan import RunPlan
from object_detection_vl.models.saved_settings import format_source_name, get_base_model_path
from object_detection_vl.scoring.metrics import sum_counts
from object_detection_vl.utils.manifest import write_manifest

MODEL_CARD_FILE = "README.md"


def build_model_settings(plan: RunPlan) -> dict[str, Any]:
    """Return the settings with which the run's model is prompted, loaded and given data."""
    config = plan.config
    source = plan.data.training.source
    sample = plan.data.training[0].sample
    categories = list(source.categories or sample.categories)
    source_settings = SourceConfig.extract_from(config).model_dump(mode="json", exclude_defaults=True)
    lists_every_category = len(sample.categories) == len(categories) and not config.max_categories
    return PromptConfig.extract_from(config).model_dump() | {
        "categories": categories,
        "max_categories": len(categories) or None if lists_every_category else config.max_categories,
        "queries": "captions" if sample.has_captions else config.queries,
        "tile_size": plan.data.get_inference_tile_size(),
        "max_tokens": plan.max_tokens,
        "chat_template_kwargs": config.chat_template_kwargs,
        "processor_options": config.processor_options,
        "quantization": plan.quantization,
        **config.get_reward_options(),
        "data": {"source": format_source_name(config.source), **source_settings},
    }


def write_model_settings(plan: RunPlan, directory: Path) -> None:
    """Add the settings and the digests of the training images to `directory`, which holds weights of the run."""
    write_manifest(directory, "model", build_model_settings(plan))
    plan.data.seen_images.write(directory)


def save_trained_model(plan: RunPlan, directory: Path) -> None:
    """Add the settings and a model card to `directory`, which holds the weights."""
    write_model_settings(plan, directory)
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
        *(
            f"\n{describe_validation(*item)}"
            for item in read_stage_curves(plan.output_directory, VALIDATION_FILE).items()
        ),
        "\n## Settings\n",
        _format_json_block(plan.identity.settings),
    ]
    return "\n".join(lines)


def _format_json_block(value: object) -> str:
    """Return a fenced block. JSON escapes line breaks, so no value can close the fence."""
    return f"```json\n{json.dumps(value, indent=2, ensure_ascii=False)}\n```\n"

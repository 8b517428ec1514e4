"""The model card: what the model finds, how well, how to run it in plain transformers, and how it was made."""

import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import jinja2
import yaml
from huggingface_hub import ModelCard

from object_detection_vl.config import PromptConfig, RewardConfig
from object_detection_vl.core.boxes import Boxes
from object_detection_vl.dialects import Dialect, build_prompt
from object_detection_vl.evaluation.records import VALIDATION_FILE, describe_validation, read_runs, read_stage_curves
from object_detection_vl.evaluation.statistics import compute_statistics, format_ratio
from object_detection_vl.finetuning.plan import RunPlan
from object_detection_vl.models.saved_settings import get_base_model_path

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("object_detection_vl", "finetuning"),
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
    undefined=jinja2.StrictUndefined,
)
# Both escape line breaks, so no value can close a fenced block.
_TEMPLATES.filters["repr"] = repr
_TEMPLATES.filters["json"] = lambda value: json.dumps(value, indent=2, ensure_ascii=False)


def format_model_card(plan: RunPlan, settings: dict[str, Any]) -> str:
    """Return the card of the run's model, whose saved settings are `settings`."""
    base_model = get_base_model_path(plan.model_path) or plan.model_path
    metadata: dict[str, Any] = {
        "pipeline_tag": "image-text-to-text",
        "tags": ["object-detection", "object-detection-vl"],
    }
    if not Path(base_model).exists():
        metadata["base_model"] = base_model
    metadata |= _read_license(base_model)
    sample = plan.data.training[0].sample
    sample = replace(
        sample, categories=tuple(settings["categories"][: settings["max_categories"] or len(sample.categories)])
    )
    prompt = build_prompt(sample, PromptConfig.extract_from(plan.config))
    validation = read_stage_curves(plan.output_directory, VALIDATION_FILE)
    return _TEMPLATES.get_template("model_card.md.jinja").render(
        front_matter=yaml.safe_dump(metadata),
        license=metadata.get("license"),
        settings=settings,
        runs=[compute_statistics(run) for run in read_runs(plan.output_directory)[0]],
        validation_notes=[describe_validation(stage, rows) for stage, rows in validation.items() if rows],
        last_step=plan.get_arguments(plan.config.stages[-1]).max_steps,
        prompt=prompt,
        messages=prompt.to_template_messages(),
        template_kwargs=plan.codec.template_kwargs,
        adds_special_tokens=plan.codec.needs_special_tokens(plan.codec.render_prompt(prompt.to_template_messages())),
        stop_token_ids=plan.codec.stop_token_ids,
        syntax=_classify_syntax(prompt.dialect),
        example_answer=prompt.dialect.format_answer(
            _build_example_boxes(sample.categories), sample.categories, prompt.image_size
        ),
        used_settings=_list_used_settings(plan),
        format_ratio=format_ratio,
    )


def _build_example_boxes(categories: tuple[str, ...]) -> Boxes:
    return Boxes.from_xyxy([[100, 200, 300, 400]], categories[:1] or ["object"])


def _classify_syntax(dialect: Dialect) -> str | None:
    """Return the key of a box's coordinates in a JSON answer, `groups` for the compact syntax, or `None`."""
    if dialect.extent is None:  # The image's size must then follow the dialect's own rules.
        return None
    with suppress(ValueError):
        answer = json.loads(dialect.format_answer(_build_example_boxes(()), ()))
        return "groups" if isinstance(answer, dict) else next(key for key in answer[0] if key != "label")
    return None


def _read_license(base_model: str) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        path = Path(base_model)
        data = ModelCard.load(path / "README.md" if path.is_dir() else base_model).data.to_dict()
        return {name: data[name] for name in ("license", "license_name", "license_link") if name in data}
    return {}


def _list_used_settings(plan: RunPlan) -> dict[str, Any]:
    """Return the settings that shaped the weights, without those of a stage or feature that was not used."""
    config = plan.config
    training = plan.data.training
    unused = {"sft", "grpo"} - set(config.stages)
    if "grpo" in unused and not config.selects_by_reward:
        unused |= RewardConfig.model_fields.keys()
    if not plan.data.is_augmented:
        unused.add("augment")
    settings = {name: value for name, value in config.get_resume_settings().items() if name not in unused}
    for stage in config.stages:
        settings[stage]["max_steps"] = plan.get_arguments(stage).max_steps
    if not config.lora.rank:
        settings["lora"] = {"rank": 0}
    settings["training_samples"] = training.source.length or "infinite"
    return _remove_unset(settings)


def _remove_unset(settings: dict[str, Any]) -> dict[str, Any]:
    values = {name: _remove_unset(value) if isinstance(value, dict) else value for name, value in settings.items()}
    return {name: value for name, value in values.items() if value not in (None, {}, [])}

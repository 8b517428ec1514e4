"""`train`: evaluate, run each stage, evaluate again, and save the model. Any step can be killed and resumed."""

import gc
import logging
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, cast

import torch
from accelerate import PartialState
from peft import PeftModel
from transformers import PrinterCallback, ProcessorMixin, ProgressCallback, TrainerCallback, set_seed

from object_detection_vl.errors import InputError, format_names
from object_detection_vl.evaluation.calibration import fit_confidence_settings
from object_detection_vl.evaluation.records import CURVES_FILE, ROLLOUTS_SUFFIX, SFT_DIRECTORY
from object_detection_vl.finetuning.arguments import is_sharded
from object_detection_vl.finetuning.callbacks import CheckpointAnnotator, CurveWriter, TiedGroupsGuard
from object_detection_vl.finetuning.checkpoint_selection import BEST_WEIGHTS_FILE, CheckpointSelector
from object_detection_vl.finetuning.config import Stage, TrainConfig
from object_detection_vl.finetuning.feature_cache import cache_vision_features
from object_detection_vl.finetuning.grpo_trainer import DetectionGRPOTrainer
from object_detection_vl.finetuning.hub_upload import prepare_upload, upload_model
from object_detection_vl.finetuning.lora import add_adapter
from object_detection_vl.finetuning.plan import RunPlan, build_plan
from object_detection_vl.finetuning.plan_summary import describe_plan
from object_detection_vl.finetuning.preflight import explain_full_disk
from object_detection_vl.finetuning.progress import StageProgress
from object_detection_vl.finetuning.run_directory import find_last_checkpoint, mark_run_finished, prepare_run_directory
from object_detection_vl.finetuning.saving import build_model_settings, save_trained_model, write_model_settings
from object_detection_vl.finetuning.sft_trainer import (
    IGNORED_LABEL,
    AnswerCollator,
    DetectionSFTTrainer,
    MicroBatchCollator,
)
from object_detection_vl.finetuning.token_limits import compute_token_budget
from object_detection_vl.finetuning.validation_loop import Evaluator
from object_detection_vl.models.backend import Backend
from object_detection_vl.models.loading import load_model
from object_detection_vl.models.local import LocalBackend
from object_detection_vl.models.saved_settings import MODEL_DIRECTORY
from object_detection_vl.models.types import Model
from object_detection_vl.trainers import trl
from object_detection_vl.utils.files import lock_directory

logger = logging.getLogger(__name__)

_DEFAULT_VALIDATION_COUNT = 4
_MICRO_BATCH_COSTS = {"cpu": 64, "cuda": 4096}
"""The fixed time of a forward and backward pass, in tokens."""


class TrainResult(NamedTuple):
    """The directory of a finished run, and that of its model."""

    output_directory: Path
    model_directory: Path


def train(
    config: TrainConfig | None = None,
    callbacks: Sequence[TrainerCallback] = (),
    *,
    model: str | None = None,
    source: str | None = None,
    output: str | Path | None = None,
    method: str | None = None,
    epochs: float | None = None,
    seed: int | None = None,
    **settings: Any,
) -> TrainResult:
    """Run or resume a training. Progress is logged to the `object_detection_vl` logger.

    Args:
        config: Every setting, in place of the keyword arguments.
        callbacks: They are added to the trainer of each stage.
        model: A Hugging Face id, a model directory or an earlier run.
        source: The data. See `open_source`.
        output: The run's directory.
        method: `sft`, `grpo` or `sft+grpo`.
        epochs: The passes over a finite source in each stage.
        seed: The seed of the run.
        **settings: The other fields of `TrainConfig`, which `odvl train --help` lists.
    """
    named = {"model": model, "source": source, "output": output, "method": method, "epochs": epochs, "seed": seed}
    settings |= {name: value for name, value in named.items() if value is not None}
    if config and settings:
        raise InputError(f"config holds every setting, so {format_names(settings)} would have no effect. Set it there.")
    config = config or TrainConfig.from_options(settings)
    config.check_stage_settings(settings)
    plan = build_plan(config)
    logger.info(describe_plan(plan))
    output_directory = plan.output_directory
    result = TrainResult(output_directory, output_directory / MODEL_DIRECTORY)
    model_settings = build_model_settings(plan)
    is_main_process = PartialState().is_main_process
    with explain_full_disk(output_directory), lock_directory(output_directory) if is_main_process else nullcontext():
        prepare_run_directory(output_directory, plan.identity, model_settings)
        repository = prepare_upload(plan) if is_main_process else None
        model_path = plan.model_path
        for stage in plan.config.stages:
            is_last = stage == plan.config.stages[-1]
            model_directory = result.model_directory if is_last else output_directory / SFT_DIRECTORY / MODEL_DIRECTORY
            if not model_directory.exists() and not result.model_directory.exists():
                _run_stage(plan, stage, model_path, model_directory, callbacks)
                gc.collect()
                torch.cuda.empty_cache()
            model_path = str(model_directory)
        mark_run_finished(output_directory, plan.identity, model_settings)
        if repository:
            upload_model(result.model_directory, repository)
    return result


def _run_stage(plan: RunPlan, stage: Stage, model_path: str, model_directory: Path, callbacks: Sequence[Any]) -> None:
    config = plan.config
    arguments = plan.get_arguments(stage)
    stage_directory = Path(arguments.output_dir)
    stage_directory.mkdir(exist_ok=True)
    set_seed(arguments.seed)
    model = _load_policy(plan, stage, model_path, arguments.device)
    with _keep_trainable_weights(model):
        trainer = _build_sft_trainer(plan, model) if stage == "sft" else _build_grpo_trainer(plan, model)
    local_backend = LocalBackend(model, plan.codec, config.eval_batch_size)
    backend: Backend = trainer if isinstance(trainer, DetectionGRPOTrainer) and trainer.use_vllm else local_backend
    evaluator = Evaluator(config, backend, plan.max_tokens)

    trainer.remove_callback(ProgressCallback)
    trainer.remove_callback(PrinterCallback)
    annotator = CheckpointAnnotator(partial(write_model_settings, plan))
    for callback in (CurveWriter(stage_directory / CURVES_FILE), StageProgress(stage), annotator, *callbacks):
        trainer.add_callback(callback)
    if stage == "grpo":
        trainer.add_callback(TiedGroupsGuard())  # It follows the curve writer, so that the last step is stored.
    if selector := _create_checkpoint_selector(plan, stage, evaluator):
        trainer.add_callback(selector)

    if stage == config.stages[0]:
        _write_evaluations(plan, evaluator, "before")
    trainer.train(resume_from_checkpoint=find_last_checkpoint(stage_directory))
    _write_evaluations(plan, evaluator, "after" if stage == config.stages[-1] else stage)
    confidence_settings = {}
    if plan.data.validation and stage == config.stages[-1]:
        local_backend.records_attention = True
        local_evaluator = replace(evaluator, backend=local_backend)
        confidence_settings = fit_confidence_settings(local_evaluator.collect_rollouts(plan.data.validation))
    temporary_directory = model_directory.with_name(f".{MODEL_DIRECTORY}")
    trainer.save_model(str(temporary_directory))
    if PartialState().is_main_process:
        shutil.rmtree(temporary_directory / "ref", ignore_errors=True)  # TRL's frozen copy for the KL penalty.
        save_trained_model(plan, temporary_directory, confidence_settings)
        temporary_directory.rename(model_directory)
        (stage_directory / BEST_WEIGHTS_FILE).unlink(missing_ok=True)
    PartialState().wait_for_everyone()


def _load_policy(plan: RunPlan, stage: Stage, model_path: str, device: torch.device) -> Model:
    config = plan.config
    # Small updates to bfloat16 weights are rounded away, so only frozen weights use it.
    dtype = "bfloat16" if device.type == "cuda" and config.lora.rank else "float32"
    model = load_model(model_path, dtype, device, is_trainable=True, quantization=plan.quantization)
    if isinstance(model, PeftModel) and not config.lora.rank:
        model = model.merge_and_unload().requires_grad_()
    elif config.lora.rank and not isinstance(model, PeftModel):
        model = add_adapter(model, config.lora)
    if stage == "grpo" or plan.data.repeats_images:
        cache_vision_features(model)
    return model


@contextmanager
def _keep_trainable_weights(model: Model) -> Iterator[None]:
    """Undo TRL's cast of a quantized model's adapter to bfloat16, in which small updates would be lost."""
    weights = [(parameter, parameter.data) for parameter in model.parameters() if parameter.requires_grad]
    yield
    for parameter, data in weights:
        if parameter.dtype != data.dtype:
            parameter.data = data


def _create_checkpoint_selector(plan: RunPlan, stage: Stage, evaluator: Evaluator) -> CheckpointSelector | None:
    examples = plan.data.validation or plan.data.divergence_check
    if examples is None:
        return None
    arguments = plan.get_arguments(stage)
    score_name = "reward" if plan.config.selects_by_reward else "F1"
    interval = getattr(plan.config, stage).validation_steps or -(-arguments.max_steps // _DEFAULT_VALIDATION_COUNT)
    metric = f"validation {score_name}"
    if plan.data.validation is None:
        interval = arguments.max_steps
        metric = f"{score_name} on training samples"
    compute_score = partial(evaluator.compute_score, examples)
    stage_name = "supervised" if stage == "sft" else "GRPO"
    return CheckpointSelector(stage_name, Path(arguments.output_dir), interval, metric, compute_score)


def _build_sft_trainer(plan: RunPlan, model: Model) -> DetectionSFTTrainer:
    examples = plan.build_stage_examples("sft")
    collator = AnswerCollator(plan.codec)
    rows = trl.dataset(examples)
    prompt_length = int((collator([rows[0]])["labels"] == IGNORED_LABEL).sum())
    token_budget = plan.config.token_budget or compute_token_budget(model)
    batch_cost = _MICRO_BATCH_COSTS[model.device.type]
    if is_sharded():  # Each process must run the same number of micro-batches.
        token_budget = batch_cost = sys.maxsize
    return DetectionSFTTrainer(
        model=model,
        args=plan.sft_arguments,
        train_dataset=rows,
        data_collator=MicroBatchCollator(collator, prompt_length, token_budget, batch_cost),
        processing_class=cast(ProcessorMixin, plan.codec.processor),
    )


def _build_grpo_trainer(plan: RunPlan, model: Model) -> DetectionGRPOTrainer:
    reward_options = plan.config.get_reward_options()
    return DetectionGRPOTrainer(
        model=model,
        reward_funcs=[trl.Reward("format", **reward_options), trl.Reward("geometry", **reward_options)],
        args=plan.grpo_arguments,
        train_dataset=trl.dataset(plan.build_stage_examples("grpo")),
        processing_class=plan.codec.processor,
        options=plan.config.grpo,
        token_budget=plan.config.token_budget,
    )


def _write_evaluations(plan: RunPlan, evaluator: Evaluator, prefix: str) -> None:
    for name, examples in plan.data.evaluations.items():
        logger.info(f"Evaluating {prefix}-{name} on {len(examples)} samples ...")
        evaluator.write_rollouts(examples, plan.output_directory / f"{prefix}-{name}{ROLLOUTS_SUFFIX}")

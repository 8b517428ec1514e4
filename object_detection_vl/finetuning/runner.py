"""`train`: evaluate, run each stage, evaluate again, and save the model. Any step can be killed and resumed."""

import gc
import logging
import shutil
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from accelerate import PartialState
from accelerate.utils import gather_object
from peft import PeftModel
from transformers import PrinterCallback, ProgressCallback, set_seed

from object_detection_vl.evaluation.records import CURVES_FILE, ROLLOUTS_SUFFIX, SFT_DIRECTORY
from object_detection_vl.finetuning.arguments import fit_sft_batches
from object_detection_vl.finetuning.callbacks import BEST_WEIGHTS_FILE, BestWeightsKeeper, CurveWriter, TiedGroupsGuard
from object_detection_vl.finetuning.config import Stage, TrainConfig
from object_detection_vl.finetuning.feature_cache import cache_vision_features
from object_detection_vl.finetuning.grpo_trainer import DetectionGRPOTrainer
from object_detection_vl.finetuning.lora import add_adapter
from object_detection_vl.finetuning.plan import RunPlan, build_plan
from object_detection_vl.finetuning.progress import StageProgress
from object_detection_vl.finetuning.run_directory import claim_run_directory, find_last_checkpoint
from object_detection_vl.finetuning.saving import save_trained_model
from object_detection_vl.finetuning.sft_trainer import AnswerCollator, DetectionSFTTrainer
from object_detection_vl.finetuning.token_limits import compute_token_budget
from object_detection_vl.finetuning.validation_loop import Evaluator
from object_detection_vl.models.generation import generate_replies
from object_detection_vl.models.loading import load_model
from object_detection_vl.models.saved_settings import MODEL_DIRECTORY
from object_detection_vl.scoring.metrics import sum_counts
from object_detection_vl.trainers import trl
from object_detection_vl.utils.files import lock_directory

logger = logging.getLogger(__name__)

_DEFAULT_VALIDATION_COUNT = 4


class TrainResult(NamedTuple):
    """The directory of a finished run, and that of its model."""

    output_directory: Path
    model_directory: Path


def train(config: TrainConfig | None = None, callbacks: Sequence[Any] = (), **settings: Any) -> TrainResult:
    """Run or resume the training that `config`, or its fields as keyword arguments, describes.

    `callbacks` are added to the trainer of each stage. Progress is logged to the `object_detection_vl` logger.
    """
    plan = build_plan(config or TrainConfig.from_options(settings))
    output_directory = plan.output_directory
    result = TrainResult(output_directory, output_directory / MODEL_DIRECTORY)
    with lock_directory(output_directory) if PartialState().is_main_process else nullcontext():
        claim_run_directory(output_directory, plan.manifest)
        model_path = plan.model_path
        for stage in plan.config.stages:
            is_last = stage == plan.config.stages[-1]
            model_directory = result.model_directory if is_last else output_directory / SFT_DIRECTORY / MODEL_DIRECTORY
            if not model_directory.exists() and not result.model_directory.exists():
                _run_stage(plan, stage, model_path, model_directory, callbacks)
                gc.collect()
                torch.cuda.empty_cache()
            model_path = str(model_directory)
    return result


def _run_stage(plan: RunPlan, stage: Stage, model_path: str, model_directory: Path, callbacks: Sequence[Any]) -> None:
    config = plan.config
    arguments = plan.sft_arguments if stage == "sft" else plan.grpo_arguments
    stage_directory = Path(str(arguments.output_dir))
    stage_directory.mkdir(exist_ok=True)
    set_seed(arguments.seed)
    model = _load_policy(config, model_path, arguments.device)
    trainer = _build_sft_trainer(plan, model) if stage == "sft" else _build_grpo_trainer(plan, model)
    if isinstance(trainer, DetectionGRPOTrainer) and trainer.use_vllm:
        generate = partial(trainer.generate_greedily, max_tokens=plan.max_tokens)
    else:
        generate = partial(
            generate_replies, model, plan.codec, max_tokens=plan.max_tokens, batch_size=config.eval_batch_size
        )
    evaluator = Evaluator(config, generate, plan.max_tokens)

    trainer.remove_callback(ProgressCallback)
    trainer.remove_callback(PrinterCallback)
    for callback in (CurveWriter(stage_directory / CURVES_FILE), StageProgress(stage), *callbacks):
        trainer.add_callback(callback)
    if stage == "grpo":
        trainer.add_callback(TiedGroupsGuard())  # It follows the curve writer, so that the last step is stored.
    if plan.data.validation:
        options = config.sft if stage == "sft" else config.grpo
        interval = options.validation_steps or -(-arguments.max_steps // _DEFAULT_VALIDATION_COUNT)
        compute_score = partial(_compute_validation_f1, plan, evaluator)
        trainer.add_callback(
            BestWeightsKeeper(stage_directory, interval, compute_score, includes_start=stage == "grpo")
        )

    if stage == config.stages[0]:
        _write_evaluations(plan, evaluator, "before")
    trainer.train(resume_from_checkpoint=find_last_checkpoint(stage_directory))
    _write_evaluations(plan, evaluator, "after" if stage == config.stages[-1] else stage)
    temporary_directory = model_directory.with_name(f".{MODEL_DIRECTORY}")
    trainer.save_model(str(temporary_directory))
    if PartialState().is_main_process:
        shutil.rmtree(temporary_directory / "ref", ignore_errors=True)  # TRL's frozen copy for the KL penalty.
        save_trained_model(plan, temporary_directory)
        temporary_directory.rename(model_directory)
        (stage_directory / BEST_WEIGHTS_FILE).unlink(missing_ok=True)
    PartialState().wait_for_everyone()


def _load_policy(config: TrainConfig, model_path: str, device: torch.device) -> Any:
    # Small updates to bfloat16 weights are rounded away, so only frozen weights use it.
    dtype = "bfloat16" if device.type == "cuda" and config.lora.rank else "float32"
    model = load_model(model_path, dtype, device, is_trainable=True, load_in_4bit=config.load_in_4bit)
    if isinstance(model, PeftModel) and not config.lora.rank:
        model = model.merge_and_unload().requires_grad_()
    elif config.lora.rank and not isinstance(model, PeftModel):
        model = add_adapter(model, config.lora)
    cache_vision_features(model)
    return model


def _build_sft_trainer(plan: RunPlan, model: Any) -> DetectionSFTTrainer:
    examples = plan.build_stage_examples("sft")
    # Processes with different free memory must still agree on the number of micro-batches.
    token_budget = min(gather_object([plan.config.token_budget or compute_token_budget(model)]))
    fit_sft_batches(plan.sft_arguments, plan.config.sft, token_budget, plan.max_prompt_tokens + plan.max_tokens)
    return DetectionSFTTrainer(
        model=model,
        args=plan.sft_arguments,
        train_dataset=trl.dataset(examples),
        data_collator=AnswerCollator(plan.codec),
        processing_class=plan.codec.processor,
    )


def _build_grpo_trainer(plan: RunPlan, model: Any) -> DetectionGRPOTrainer:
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


def _compute_validation_f1(plan: RunPlan, evaluator: Evaluator) -> float:
    """Return the pooled F1 at IoU 0.5, which is 1 if neither the replies nor the ground truth has a box."""
    assert plan.data.validation is not None
    counts = sum_counts(rollout.rescore().counts for rollout in evaluator.collect_rollouts(plan.data.validation))
    return counts.f1 if any(counts) else 1.0

"""Everything that is decided and checked before a model's weights are loaded."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from trl import GRPOConfig, SFTConfig

from object_detection_vl.errors import InputError
from object_detection_vl.evaluation.records import SFT_DIRECTORY
from object_detection_vl.finetuning import arguments, preflight, settings, token_limits
from object_detection_vl.finetuning.answers import AnswerLengths, AnswerMeter
from object_detection_vl.finetuning.config import Stage, TrainConfig
from object_detection_vl.finetuning.data import RunData, open_run_data
from object_detection_vl.finetuning.identity import DEFAULT_OUTPUT_ROOT, adopt_version_2_run, build_identity
from object_detection_vl.finetuning.vllm_planning import configure_generation
from object_detection_vl.models.codec import ChatCodec
from object_detection_vl.models.loading import load_architecture, load_processor, select_device
from object_detection_vl.models.saved_settings import Quantization, read_saved_settings, resolve_model_path
from object_detection_vl.models.types import Model
from object_detection_vl.sources.seen_images import SeenImages
from object_detection_vl.trainers.example_dataset import ExampleDataset
from object_detection_vl.utils.identity import RunIdentity
from object_detection_vl.utils.imports import reload_python_files

_REASONING_TOKENS = 2048


@dataclass(frozen=True)
class RunPlan:
    """A validated run.

    Attributes:
        config: The settings, completed from the starting model.
        model_path: The model or adapter to start from.
        architecture: That model on the meta device.
        quantization: The layers to hold in 4 bits.
        output_directory: Where the run is stored.
        identity: The settings and inputs that identify the run.
        data: The examples.
        codec: The model's processor and chat template settings.
        sft_arguments: TRL's arguments for the supervised stage.
        grpo_arguments: TRL's arguments for the GRPO stage.
        answer_lengths: The token counts of the ground-truth answers.
        max_tokens: The limit of a reply in evaluation and inference.
    """

    config: TrainConfig
    model_path: str
    architecture: Model
    quantization: Quantization | None
    output_directory: Path
    identity: RunIdentity
    data: RunData
    codec: ChatCodec
    sft_arguments: SFTConfig
    grpo_arguments: GRPOConfig
    answer_lengths: AnswerLengths
    max_tokens: int

    def get_arguments(self, stage: Stage) -> Any:
        """Return TRL's arguments for `stage`."""
        return self.sft_arguments if stage == "sft" else self.grpo_arguments

    def count_examples(self, stage: Stage) -> int:
        """Return the number of training examples that `stage` uses, or 0 if it is not run."""
        if stage not in self.config.stages:
            return 0
        stage_arguments = self.get_arguments(stage)
        count = stage_arguments.max_steps * arguments.count_images_per_step(stage_arguments)
        round_size = 1 if stage == "sft" else stage_arguments.generation_batch_size // stage_arguments.num_generations
        return math.ceil(round(count / round_size, 6)) * round_size

    def build_stage_examples(self, stage: Stage) -> ExampleDataset:
        """Return the examples of `stage`. GRPO continues the stream of samples where the supervised stage ended.

        An answer is skipped only if it exceeds the user's limit, or in GRPO a limit that no rollout can exceed.
        """
        offset = self.count_examples("sft") if stage == "grpo" else 0
        limit = self.grpo_arguments.max_completion_length if stage == "grpo" else self.config.max_tokens
        is_accepted = token_limits.MaxTokenFilter(self.codec.processor.tokenizer, limit) if limit else None
        return replace(self.data.training, count=self.count_examples(stage), offset=offset, is_accepted=is_accepted)


def build_plan(config: TrainConfig) -> RunPlan:
    """Validate `config` and its data, and derive the token limits. Nothing is written."""
    reload_python_files()
    settings.check_setting_combinations(config)
    model_path = resolve_model_path(config.model)
    saved = read_saved_settings(model_path)
    config = settings.inherit_saved_settings(adopt_version_2_run(config), model_path, saved)
    has_gpu = config.device != "cpu" and torch.cuda.is_available()
    sft_arguments = arguments.build_sft_arguments(config, has_gpu=has_gpu)
    grpo_arguments = arguments.build_grpo_arguments(config, has_gpu=has_gpu)
    stage_arguments = {stage: sft_arguments if stage == "sft" else grpo_arguments for stage in config.stages}
    data = open_run_data(config, stage_arguments[config.stages[0]].seed, SeenImages.read(Path(model_path)))
    for stage, values in stage_arguments.items():
        arguments.apply_epochs(config, stage, values, data.training.source)
        preflight.check_stage_arguments(stage, values)

    architecture = load_architecture(model_path)
    if select_device(config.device, architecture.num_parameters()) == "cuda":
        preflight.suggest_kernels(architecture)
    config = settings.fit_settings_to_model(config, model_path, architecture, is_trained=bool(saved))
    codec = ChatCodec(load_processor(model_path, config.processor_options), config.chat_template_kwargs)
    example = data.training[0]
    example.key.score(example.key.format_answer(), config)  # A user's reward that raises does so now.
    answer_lengths = AnswerMeter(codec, example.key).measure_answers(data)
    max_prompt_tokens = token_limits.compute_prompt_limit(codec, example, config.image_size)
    max_tokens = _choose_reply_limit(config, codec, architecture, answer_lengths.longest, max_prompt_tokens)
    if "grpo" in config.stages:
        rollout_limit = config.grpo.max_completion_length or max_tokens
        grpo_arguments.chat_template_kwargs = codec.template_kwargs
        grpo_arguments.max_completion_length = rollout_limit
        context_length = max_prompt_tokens + max(max_tokens, rollout_limit)
        grpo_arguments.vllm_max_model_length = grpo_arguments.vllm_max_model_length or context_length
        configure_generation(config, architecture, grpo_arguments, has_gpu=has_gpu)

    identity = build_identity(config, model_path, data, grpo_arguments.world_size)
    output_directory = config.output or DEFAULT_OUTPUT_ROOT / f"train-{identity.compute_digest()[:8]}"
    preflight.check_disk_space(config, architecture, output_directory)
    grpo_arguments.output_dir = str(output_directory)
    sft_arguments.output_dir = str(output_directory / SFT_DIRECTORY)
    return RunPlan(
        config=config,
        model_path=model_path,
        architecture=architecture,
        quantization=saved.get("quantization", "decoder") if config.load_in_4bit else None,
        output_directory=output_directory,
        identity=identity,
        data=data,
        codec=codec,
        sft_arguments=sft_arguments,
        grpo_arguments=grpo_arguments,
        answer_lengths=answer_lengths,
        max_tokens=max_tokens,
    )


def _choose_reply_limit(
    config: TrainConfig, codec: ChatCodec, architecture: Model, answer_length: int, prompt_length: int
) -> int:
    if config.max_tokens:
        return config.max_tokens
    context_length = getattr(architecture.config.get_text_config(), "max_position_embeddings", math.inf)
    if prompt_length + answer_length > context_length:
        raise InputError(
            f"The longest answer has {answer_length:,} tokens, which with its prompt exceeds the model's context of "
            f"{context_length:,}. Set --tile-size, or --dialect compact. --max-tokens skips such images."
        )
    limit = token_limits.compute_reply_limit(answer_length) + (_REASONING_TOKENS if codec.may_reason else 0)
    return int(min(limit, context_length - prompt_length))

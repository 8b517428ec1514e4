"""Every setting of a training run."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, Self, get_args, override

from pydantic import ConfigDict, Field, model_validator
from pydantic_config import BaseConfig

from object_detection_vl.config import DEFAULT_SOURCE, FACADES, ImportPath, PromptConfig, RewardConfig, SourceConfig
from object_detection_vl.errors import InputError

Stage = Literal["sft", "grpo"]
Generation = Literal["colocate", "server", "transformers"]

DEFAULT_TRAINING_REWARD = "soft_f1"
RESUME_MUTABLE_FIELDS = {"output", "server_url", "generation", "eval_batch_size", "device", "token_budget"}
"""With the prefixes below, the settings that are declared harmless. Every other one identifies a run."""
RESUME_MUTABLE_STAGE_PREFIXES = (
    "save_",
    "logging_",
    "log_",
    "report_to",
    "run_name",
    "disable_tqdm",
    "num_completions_to_print",
    "dataloader_",
    "activation_checkpointing",
    "torch_empty_cache",
    "push_to_hub",
    "hub_",
    "share_prompts",
    "max_logprob_difference",
    "vllm_gpu_",
    "vllm_enable_sleep",
    "vllm_max_model",
    "vllm_server_",
    "vllm_group_",
)


class LoraOptions(BaseConfig):
    """The weights to train."""

    rank: int = Field(16, ge=0)
    """The rank of the adapter. 0 trains every weight instead."""
    alpha: int = 16
    """The adapter's scale is alpha / rank."""
    vision: bool = False
    """Also adapt the vision tower."""
    connector: bool = False
    """Also adapt the layers between the vision tower and the decoder."""
    targets: str | None = None
    """A regular expression for the full names of the layers to adapt. By default, every linear layer of the decoder."""


class AugmentationOptions(BaseConfig):
    """Random changes to the training images. Samples with a query or captions are never changed."""

    enabled: bool | None = None
    """By default, finite data is augmented, also in a mix. An infinite source is if a setting below is given."""
    flip: bool = False
    """Mirror half of the images. Leave it off if a class depends on its side, as letters, hands and arrows do."""
    vertical_flip: bool = False
    """Also flip half of the images upside down, as suits microscope and aerial images."""
    min_crop_area: float = Field(0.6, gt=0, le=1)
    """The smallest fraction of an image that a crop keeps. The crop is scaled back up."""
    color: float = Field(0.2, ge=0, lt=1)
    """The largest relative change of brightness, contrast and saturation."""
    variants: int | None = Field(None, ge=1)
    """Draw from this many versions of each image, so that a frozen vision tower's cached features are reused."""


class StageOptions(BaseConfig):
    """Settings of both stages. Any other field of the stage's TRL config may be set too."""

    model_config = ConfigDict(extra="allow")

    lr_scheduler_type: str = "cosine"
    save_steps: int = Field(25, ge=1)
    save_total_limit: int = 2
    logging_steps: int = 1
    report_to: str = "none"
    """One of TRL's loggers, such as tensorboard or wandb. curves.jsonl is always written."""
    validation_steps: int | None = Field(None, ge=1)
    """Steps between validations, which select the best checkpoint. By default, a quarter of the stage."""


class SftOptions(StageOptions):
    """The supervised stage. Any other field of TRL's SFTConfig may be set too."""

    max_steps: int = Field(300, ge=1)
    learning_rate: float = 2e-4
    warmup_steps: int = 10
    batch_size: int = Field(8, ge=1)
    """Images in each step, for each process. It is split into micro-batches that fit the free memory."""


class GrpoOptions(StageOptions):
    """The GRPO stage. Any other field of TRL's GRPOConfig may be set too."""

    max_steps: int = Field(100, ge=1)
    learning_rate: float = 5e-5
    warmup_steps: int = 5
    temperature: float = 1.0
    beta: float = 0.0
    """The weight of the KL penalty."""
    per_device_train_batch_size: int = Field(3, ge=1)
    """Times gradient_accumulation_steps, the rollouts in each step. The token budget sets the micro-batches."""
    gradient_accumulation_steps: int = Field(10, ge=1)
    num_generations: int = 15
    """The rollouts of each image."""
    max_completion_length: int | None = None
    """The token limit of a rollout. By default, --max-tokens."""
    vllm_importance_sampling_mode: str = "token_truncate"
    """TRL's default multiplies over the whole reply, which masks the replies to images with many objects."""
    box_advantages: bool = True
    """Give the tokens of each box their own advantage. It requires a built-in reward."""
    reply_weight: float = Field(0.5, ge=0)
    """The weight of the whole reply's advantage in that of a box's tokens."""
    coordinate_weight: float = Field(1.0, ge=0)
    """The weight of a coordinate's own advantage in that of its tokens."""
    continuation_weight: float = Field(3.0, ge=0)
    """The weight of the advantage of writing another box, in that of the tokens between two boxes."""
    share_prompts: bool = True
    """Run each prompt once for its group, if a start-up comparison with TRL's own computation agrees."""
    max_logprob_difference: float = Field(0.1, gt=0)
    """Stop if vLLM's mean log-probability per token is further than this from the trainer's in 3 consecutive steps."""


class TrainConfig(SourceConfig, PromptConfig, RewardConfig, BaseConfig):
    """The settings of `odvl train`."""

    model: str = "Qwen/Qwen3-VL-2B-Instruct"
    """A Hugging Face id, a model directory, or an earlier run, whose settings become the defaults."""
    source: str = DEFAULT_SOURCE
    """`facades` (here in all styles by default), a dataset, a mix's TOML file, or `module:factory`."""
    split: str = "train"
    method: Literal["sft+grpo", "sft", "grpo"] = "sft"
    """Supervised fine-tuning, GRPO, or one after the other. Setting the reward or GRPO makes sft+grpo the default."""
    reward: ImportPath = Field(DEFAULT_TRAINING_REWARD, description=RewardConfig.model_fields["reward"].description)
    epochs: float | None = Field(None, gt=0)
    """Passes over a finite training split in each stage, in place of the stage's max_steps."""
    seed: int | None = Field(None, ge=0)
    """The seed of the adapter, of the order and augmentation of samples, of rollouts, and of a generated source."""
    max_tokens: int | None = Field(None, ge=1)
    """The token limit of a reply. By default it fits the longest answer; training skips answers over a lower one."""
    output: Path | None = None
    """By default, a directory in outputs/ that is named after the settings and the data."""
    device: Literal["auto", "cuda", "cpu"] = "auto"
    """auto uses the CPU only if there is no GPU and the model has under a billion parameters."""
    generation: Literal["auto", "colocate", "server", "transformers"] = "auto"
    """For GRPO: vLLM in this process, a vLLM server, or no vLLM. auto is colocate on a GPU with vLLM installed."""
    server_url: str = "http://127.0.0.1:8000"
    load_in_4bit: bool = False
    """Hold the frozen weights in 4 bits."""
    token_budget: int | None = Field(None, ge=1)
    """The tokens in a micro-batch. By default, it follows the free memory."""
    chat_template_kwargs: dict[str, Any] = Field(default_factory=lambda: {"enable_thinking": False})
    """Arguments of the chat template, for training and evaluation."""
    processor_options: dict[str, Any] = Field(default_factory=dict)
    """Arguments of the model's processor, such as {"do_image_splitting": false}."""
    eval_sources: list[str] = Field(default_factory=list)
    """Additional sources whose evaluation splits are scored before and after each stage."""
    eval_samples: int = Field(64, ge=0)
    """The samples of each evaluation; more if few have objects. 0 also turns validation off."""
    validation_samples: int = Field(32, ge=0)
    """The number of samples, set aside from the training split, that select the best checkpoint."""
    eval_batch_size: int | None = Field(None, ge=1)
    """By default, it follows the free memory."""
    lora: LoraOptions = LoraOptions()
    augment: AugmentationOptions = AugmentationOptions()
    sft: SftOptions = SftOptions()
    grpo: GrpoOptions = GrpoOptions()

    @model_validator(mode="after")
    def _add_requested_grpo_stage(self) -> Self:
        """Run GRPO if `method` is unset and a setting would otherwise have no effect on the weights."""
        is_requested = self.grpo.model_fields_set or self.model_fields_set & RewardConfig.model_fields.keys()
        if self.method == "sft" and "method" not in self.model_fields_set and is_requested:
            if is_requested == {"max_completion_length"}:
                raise InputError(
                    "Supervised training takes its reply limit from --max-tokens. Use it, or set --method."
                )
            self.method = "sft+grpo"
        return self

    @property
    def selects_by_reward(self) -> bool:
        """Whether the user has defined what a good reply is, so that the reward selects checkpoints in place of F1."""
        return self.get_reward_options() != RewardConfig(reward=DEFAULT_TRAINING_REWARD).get_reward_options()

    def check_stage_settings(self, names: Iterable[str]) -> None:
        """Raise `InputError` if one of the typed settings `names`, such as `grpo.beta`, is for a stage that is not run.

        A TOML file may hold the tables of both stages.
        """
        for name in names:
            stage = name.partition(".")[0]
            if stage in get_args(Stage) and stage not in self.stages:
                raise InputError(f"--{name} has no effect with --method {self.method}. Remove one of them.")

    @property
    def stages(self) -> list[Stage]:
        """The stages to run, in order."""
        stages: list[Stage] = ["sft", "grpo"]
        return [stage for stage in stages if stage in self.method]

    @override
    def get_source_options(self) -> dict[str, Any]:
        defaults = {"style": "all"} if self.source == FACADES and not self.elevations_per_sheet else {}
        options = defaults | super().get_source_options()
        if "seed" not in self.options:
            options.pop("seed", None)  # Only some sources take it.
        return options

    def get_resume_settings(self) -> dict[str, Any]:
        """Return the settings that identify a run. Logging and memory settings may change when it resumes."""
        settings = self.model_dump(mode="json", exclude=RESUME_MUTABLE_FIELDS)
        for stage in ("sft", "grpo"):
            options = settings[stage]
            settings[stage] = {
                name: options[name] for name in options if not name.startswith(RESUME_MUTABLE_STAGE_PREFIXES)
            }
        grpo = settings["grpo"]
        grpo["batch_size"] = grpo.pop("per_device_train_batch_size") * grpo.pop("gradient_accumulation_steps")
        return settings

"""Every setting of a training run."""

from pathlib import Path
from typing import Any, Literal, Self, override

from pydantic import ConfigDict, Field, model_validator
from pydantic_config import BaseConfig

from object_detection_vl.config import DEFAULT_SOURCE, ImportPath, PromptConfig, RewardConfig, SourceConfig

Stage = Literal["sft", "grpo"]
Generation = Literal["colocate", "server", "transformers"]

RESUME_MUTABLE_FIELDS = {"output", "server_url", "generation", "eval_batch_size", "device", "token_budget"}
RESUME_MUTABLE_STAGE_PREFIXES = (
    "save_",
    "logging_",
    "log_",
    "report_to",
    "run_name",
    "disable_tqdm",
    "num_completions_to_print",
    "dataloader_",
    "gradient_checkpointing",
    "activation_checkpointing",
    "torch_empty_cache",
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
    """By default, finite datasets are augmented."""
    flip: bool = True
    """Mirror half of the images, unless a category's name contains "left" or "right"."""
    vertical_flip: bool = False
    """Also flip half of the images upside down, as suits microscope and aerial images."""
    min_crop_area: float = Field(0.6, gt=0, le=1)
    """The smallest fraction of an image that a crop keeps. The crop is scaled back up."""
    color: float = Field(0.2, ge=0, lt=1)
    """The largest relative change of brightness, contrast and saturation."""
    variants: int | None = Field(None, ge=1)
    """Cycle through this many versions of each image, so that a frozen vision tower's cached features are reused."""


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
    """The token limit of a reply in both stages. By default, it covers 98% of the ground-truth answers."""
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
    """A Hugging Face id, a model directory, or an earlier run, whose prompt settings become the defaults."""
    source: str = DEFAULT_SOURCE
    """`facades` (here in all styles by default), a dataset, a mix's TOML file, or `module:factory`."""
    split: str = "train"
    method: Literal["sft+grpo", "sft", "grpo"] = "sft"
    """Supervised fine-tuning, GRPO, or one after the other. Setting the reward or GRPO makes sft+grpo the default."""
    reward: ImportPath = Field("soft_f1", description=RewardConfig.model_fields["reward"].description)
    output: Path | None = None
    """By default, a directory in outputs/ that is named after the settings and the data."""
    device: Literal["auto", "cuda", "cpu"] = "auto"
    """auto uses the CPU only if there is no GPU and the model has under a billion parameters."""
    generation: Literal["auto", "colocate", "server", "transformers"] = "auto"
    """vLLM in this process, a vLLM server, or no vLLM. auto is colocate on a GPU with vLLM installed."""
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
    """The maximum number of samples of each evaluation. 0 also turns validation off."""
    validation_samples: int = Field(32, ge=0)
    """The maximum number of samples, set aside from the training split, that select the best checkpoint."""
    eval_batch_size: int | None = Field(None, ge=1)
    """By default, it follows the free memory."""
    lora: LoraOptions = LoraOptions()
    augment: AugmentationOptions = AugmentationOptions()
    sft: SftOptions = SftOptions()
    grpo: GrpoOptions = GrpoOptions()

    @model_validator(mode="after")
    def _add_requested_grpo_stage(self) -> Self:
        """Run GRPO if `method` is unset and a setting would otherwise have no effect on the weights."""
        grpo_fields = self.grpo.model_fields_set - {"max_completion_length"}
        other_fields = self.model_fields_set & {*RewardConfig.model_fields, "generation", "server_url"}
        if self.method == "sft" and "method" not in self.model_fields_set and (grpo_fields or other_fields):
            self.method = "sft+grpo"
        return self

    @property
    def stages(self) -> list[Stage]:
        """The stages to run, in order."""
        stages: list[Stage] = ["sft", "grpo"]
        return [stage for stage in stages if stage in self.method]

    @override
    def get_source_options(self) -> dict[str, Any]:
        defaults = {"style": "all"} if self.source == DEFAULT_SOURCE and not self.elevations_per_sheet else {}
        return defaults | super().get_source_options()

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


class ArticleGrpoOptions(GrpoOptions):
    """The GRPO settings of the article that the README credits."""

    max_steps: int = Field(500, ge=1)
    learning_rate: float = 1e-4
    warmup_steps: int = 30
    beta: float = 0.02
    box_advantages: bool = False


class ArticleConfig(TrainConfig):
    """The recipe of the article that the README credits: GRPO alone, with the `smooth` reward."""

    method: Literal["sft+grpo", "sft", "grpo"] = "grpo"
    reward: ImportPath = RewardConfig.model_fields["reward"]  # type: ignore[assignment]
    grpo: ArticleGrpoOptions = ArticleGrpoOptions()

"""The command line of `vf-eval`: verifiers' runner settings, with resuming and with safe defaults."""

from pathlib import Path
from typing import Any
from urllib.parse import urlparse

import verifiers.v1 as vf
from pydantic import Field, model_validator
from pydantic_config import cli
from verifiers.v1.cli.output import output_path
from verifiers.v1.cli.resolve import narrow_config, plugin_errors, with_positional_taskset
from verifiers.v1.configs.cli.run import RunnerConfig
from verifiers.v1.configs.client import PRIME_INFERENCE_HOST

from object_detection_vl.environment.endpoint import check_explicit_endpoint
from object_detection_vl.environment.env import DetectionEnvConfig
from object_detection_vl.environment.run_settings import read_sampling_settings
from object_detection_vl.environment.taskset import DetectionConfig
from object_detection_vl.errors import InputError
from object_detection_vl.models.saved_settings import read_saved_settings

_UNSET_KEY_VARIABLE = "ODVL_NO_API_KEY"


class EvalConfig(RunnerConfig):
    """Evaluate a model: vf-eval TASKSET -m MODEL --client.base-url URL [options] [@ file.toml]."""

    resume: bool = Field(default=False, exclude=True)
    """Keep the finished rollouts of the run named by --run.name, and run only the others."""
    rich: bool = True
    """Show a progress bar."""

    @model_validator(mode="before")
    @classmethod
    def _read_stored_config(cls, data: Any) -> Any:
        """Accept the resolved config that format version 1 or 2 stored with a run."""
        if isinstance(data, dict):
            if "rich" in data and not isinstance(data["rich"], bool | str):
                data["rich"] = data["rich"] is not None
            if data.get("push") is False:
                del data["push"]
            if isinstance(data.get("run"), dict):
                data["run"].pop("attach", None)
        return data

    @property
    def run_directory(self) -> Path:
        """The directory that the run writes."""
        return output_path(self)


def parse_eval_arguments(arguments: list[str]) -> EvalConfig:
    """Parse the command line, and replace each default of verifiers that would contact a hosted service."""
    arguments = with_positional_taskset(arguments or ["--help"])
    with plugin_errors():
        config = cli(
            narrow_config(EvalConfig, arguments), args=arguments, prog="vf-eval", description=EvalConfig.__doc__
        )
    if not isinstance(config.env.taskset, DetectionConfig):
        raise InputError(
            f"This vf-eval runs object-detection-vl and its presets, got {config.env.taskset.id!r}. "
            "Use vf-run for others."
        )
    check_explicit_endpoint(config.client)
    run = config.env.taskset.run
    if not run and Path(config.model).is_dir() and read_saved_settings(config.model):  # As in `vllm serve my-model`.
        return parse_eval_arguments([*arguments, "--env.taskset.run", config.model])
    if run:
        given = config.sampling.model_dump(exclude_none=True)
        config.sampling = type(config.sampling)(**read_sampling_settings(run) | given)
    if config.resume and not config.run_directory.is_dir():
        raise InputError(f"--resume found no run at {config.run_directory}. Give the run's --run.name and -o.")
    is_prime_endpoint = (urlparse(config.client.base_url).hostname or "").endswith(f".{PRIME_INFERENCE_HOST}")
    if "api_key_var" not in config.client.model_fields_set and not is_prime_endpoint:
        config.client = config.client.model_copy(update={"api_key_var": _UNSET_KEY_VARIABLE})
    if not isinstance(config.env, DetectionEnvConfig):
        _apply_local_defaults(config.env)
    return config


def _apply_local_defaults(env_config: Any) -> None:
    """Give another env, such as best-of-n, our retries, and a local runtime in place of a hosted sandbox."""
    for name in ("retries", "interception"):
        if name not in env_config.model_fields_set:
            setattr(env_config, name, DetectionEnvConfig.model_fields[name].default)
    for name, agent in env_config:
        if isinstance(agent, vf.AgentConfig) and agent.runtime == vf.AgentConfig().runtime:
            setattr(env_config, name, agent.model_copy(update={"runtime": vf.SubprocessConfig()}))

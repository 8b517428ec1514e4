"""The default env: one local agent, with retries for a busy endpoint."""

import logging
from typing import Any, override

import verifiers.v1 as vf
from pydantic import ValidationError
from verifiers.v1.configs.retries import RetryConfig, RetryRule
from verifiers.v1.interception import ElasticInterceptionPoolConfig, InterceptionConfig

from object_detection_vl.config import DEFAULT_SOURCE, RewardConfig, format_validation_error
from object_detection_vl.environment.endpoint import redact_episode, redact_logs
from object_detection_vl.environment.taskset import ConfigurationExit, DetectionTaskset
from object_detection_vl.errors import InputError, RewardError

ENVIRONMENT_ID = "object-detection-vl"

logger = logging.getLogger("verifiers.v1.object_detection_vl")  # verifiers' commands show only their own loggers.


class DetectionEnvConfig(vf.SingleAgentEnvConfig):
    """The env's settings, as `--env.*`."""

    agent: vf.AgentConfig = vf.AgentConfig(runtime=vf.SubprocessConfig())
    """The model under test. It runs no code, so it needs no sandbox."""
    retries: RetryConfig = RetryConfig(rules=[RetryRule(status_code=[408, 429, "5xx"], max_retries=3)])
    """A busy or unreachable endpoint is tried three more times."""
    interception: InterceptionConfig = ElasticInterceptionPoolConfig(multiplex=8)
    """Each local proxy serves few rollouts, because its client polls all of its connections on every request."""


class DetectionEnv(vf.SingleAgentEnv, vf.Env[DetectionEnvConfig]):
    """Runs each task once, keeps the API key out of traces and logs, and stops if a user's reward fails."""

    taskset: DetectionTaskset

    @override
    async def start(self) -> None:
        for warning in self.taskset.source.warnings:
            logger.info(warning)

    @override
    async def run_episode(self, task: vf.Task, ctx: vf.ModelContext, **options: Any) -> vf.Episode:
        redact_logs(ctx.client)
        episode = await super().run_episode(task, ctx, **options)
        redact_episode(episode, ctx.client)
        check_reward_errors(episode)
        return episode


def check_reward_errors(episode: vf.Episode) -> None:
    """Raise the `RewardError` that verifiers recorded as one failed rollout, so that it stops the run."""
    for trace in episode.traces:
        for error in trace.errors:
            if RewardError.__name__ in f"{error.message} {error.traceback}":
                raise RewardError(error.message)


def load_environment(source: Any = DEFAULT_SOURCE, **settings: Any) -> DetectionEnv:
    """Return the environment for `source`. `settings` are those of the taskset and of the reward."""
    task = RewardConfig.pop_from(settings).get_reward_options()
    taskset = {"id": ENVIRONMENT_ID, "source": str(source), "task": task, **settings}
    try:
        env = DetectionEnv(vf.resolve_env_config({"taskset": taskset}))  # type: ignore[arg-type]
        _ = env.taskset.source  # Opening the source validates its settings.
    except ConfigurationExit as error:
        raise InputError(str(error)) from None
    except ValidationError as error:
        raise InputError(format_validation_error(error)) from None
    return env

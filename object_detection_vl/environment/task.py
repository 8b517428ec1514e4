"""A task refers to a sample. Its image and answer key are loaded only when it runs."""

import asyncio
from typing import Any, override

import verifiers.v1 as vf
from verifiers.v1.task import TaskTimeout, task_key
from verifiers.v1.trace import TraceTask

from object_detection_vl.config import RewardConfig
from object_detection_vl.environment.endpoint import check_explicit_endpoint
from object_detection_vl.environment.loader import get_loader
from object_detection_vl.scoring import AnswerKey

PLACEHOLDER_PROMPT = "(replaced with the image and its prompt when the task runs)"
DEFAULT_TIMEOUT_SECONDS = 600
REWARD_CODE_KEY = "reward_code"


class DetectionData(vf.TaskData):
    """A reference to a sample, from which a worker process can rebuild it."""

    prompt: str | vf.Messages | None = PLACEHOLDER_PROMPT
    timeout: TaskTimeout = TaskTimeout(agent=DEFAULT_TIMEOUT_SECONDS)
    position: int
    """The index of the sample in its source."""
    digest: str
    """Changes with the sample's labels, request and image, and pairs it between runs."""
    image_digest: str | None = None
    """Covers every byte of the image, so that `--resume` reruns an edited one. Format version 2 has none."""
    source_spec: str | None = None
    """The source and prompt settings as JSON. Traces of version 0.1.0 have none."""
    answer_key: dict[str, Any] | None = None
    """Set on the trace when the task runs."""
    style: str | None = None
    """Set on the trace when the task runs."""


class DetectionTaskConfig(RewardConfig, vf.TaskConfig):
    """The reward's settings, as `--env.taskset.task.*`."""


class DetectionTask(vf.Task[DetectionData, vf.State, DetectionTaskConfig]):
    """Shows a model one sample and scores its last reply, under any env."""

    @property
    @override
    def hash(self) -> str:
        """Covers only the sample's ID and digest, because verifiers' own defaults change between versions."""
        return task_key({"id": self.data.id, "digest": self.data.digest})

    @property
    @override
    def key(self) -> str:
        return self.hash

    @vf.intercept
    async def insert_prompt(self, request: vf.Request, trace: vf.Trace) -> vf.Request | None:
        """Replace the placeholder with the image and its prompt, and record the answer key on the trace."""
        if request.messages[-1].content != PLACEHOLDER_PROMPT:
            return None
        agent_config = trace.agent.config
        check_explicit_endpoint(agent_config.client)
        loader = get_loader(self.data.source_spec)
        loaded = await loader.load_example_async(self.data.position, agent_config.model or "")
        trace.task = TraceTask.from_task(self.with_data(answer_key=loaded.answer_key, style=loaded.style))
        return request.model_copy(update={"messages": [*request.messages[:-1], self.build_message(loaded.content)]})

    def build_message(self, content: list[Any]) -> vf.UserMessage:
        """Return the first user message, from the image part and the text part. A subclass may extend it."""
        return vf.UserMessage(content=content)

    @override
    async def score(self, trace: vf.Trace, runtime: vf.Runtime | None = None, deployment: Any = None) -> None:
        """Record both rewards and every metric from one parse. `@vf.reward` would parse once for each."""
        config = self.config
        answer_key = trace.task.data.answer_key
        if answer_key is None:  # vf-validate scores an empty trace.
            trace.record_reward("geometry", 0, config.geometry_weight)
            return
        if not trace.num_turns:  # verifiers would score a timeout as an empty reply.
            raise RuntimeError(f"The model gave no reply ({trace.stop_condition}; see --env.agent.timeout.rollout).")
        result = AnswerKey.from_dict(answer_key).score(trace.last_reply, config, truncated=trace.is_truncated)
        trace.record_reward("format", result.format, config.format_weight)
        trace.record_reward("geometry", result.geometry, config.geometry_weight)
        trace.record_metrics(result.metrics)
        trace.info["reward"] = config.get_reward_options()
        if code_digest := config.compute_code_digest():
            trace.info[REWARD_CODE_KEY] = code_digest
        await super().score(trace, runtime, deployment)

    @override
    async def validate(self, runtime: vf.Runtime) -> bool:
        loaded = await asyncio.to_thread(get_loader(self.data.source_spec).load_example, self.data.position, "")
        return AnswerKey.from_dict(loaded.answer_key).is_max_reward_attainable()

"""A multi-turn environment: the model may request crops at full resolution before it answers for the whole image."""

import asyncio
import json
import re
from typing import Any, override

import verifiers.v1 as vf
from pydantic import Field

from object_detection_vl.config import TileSize
from object_detection_vl.core.box_ops import COORDINATE_MAX, denormalize_coordinates, parse_coordinates
from object_detection_vl.core.images import encode_image, fit_image
from object_detection_vl.dialects.reasoning import extract_answer
from object_detection_vl.environment import (
    DetectionConfig,
    DetectionData,
    DetectionEnv,
    DetectionHarness,
    DetectionTask,
    DetectionTaskConfig,
    DetectionTaskset,
)
from object_detection_vl.environment.loader import get_loader

__all__ = ["DetectionEnv", "DetectionHarness", "ZoomTaskset"]

ZOOM_PATTERN = re.compile(r'"zoom"\s*:\s*(\[[^\[\]]{0,200}\])')
ZOOM_INSTRUCTION = (
    'To see a region at full resolution first, reply only {"zoom": [x1, y1, x2, y2]}, on 0-1000 of the whole image. '
    "Your final answer refers to the whole image."
)


class ZoomTaskConfig(DetectionTaskConfig):
    """The reward's settings and the zoom limit."""

    max_zooms: int = Field(4, ge=0, le=64)
    """The number of crops that the model may request."""


class ZoomTask(DetectionTask, vf.Task[DetectionData, vf.State, ZoomTaskConfig]):
    """Answers each zoom request with a crop. The last reply is scored against the whole image."""

    @override
    def build_message(self, content: list[Any]) -> vf.UserMessage:
        text = f"{ZOOM_INSTRUCTION} {self._describe_remaining_zooms(0)}"
        return vf.UserMessage(content=[*content, {"type": "text", "text": text}])

    @override
    async def nudge(self, trace: vf.Trace, runtime: vf.Runtime) -> vf.Messages | None:
        request = ZOOM_PATTERN.search(extract_answer(trace.last_reply).text)
        if request is None or trace.num_turns > self.config.max_zooms:
            return None
        try:
            image_url = await asyncio.to_thread(self._crop_image, parse_coordinates(json.loads(request[1]), "zoom"))
            part = {"type": "image_url", "image_url": {"url": image_url}}
        except ValueError as error:
            part = {"type": "text", "text": f"Invalid request: {error}"}
        return [
            vf.UserMessage(content=[part, {"type": "text", "text": self._describe_remaining_zooms(trace.num_turns)}])
        ]

    def _describe_remaining_zooms(self, used_count: int) -> str:
        remaining_count = self.config.max_zooms - used_count
        return f"Zooms left: {remaining_count}." if remaining_count else "No zooms are left. Answer now."

    def _crop_image(self, region: list[float]) -> str:
        """Return the crop as a data URL. It is scaled down only if it exceeds `image_size`."""
        loader = get_loader(self.data.source_spec)
        image = loader.load_full_resolution(self.data.position).image
        left, top, right, bottom = denormalize_coordinates(region, image.size)[0].round().tolist()
        if min(region) < 0 or max(region) > COORDINATE_MAX or left >= right or top >= bottom:
            raise ValueError(f"zoom must be x1 < x2 and y1 < y2 on 0-1000, got {region}.")
        return encode_image(
            fit_image(image.crop((left, top, right, bottom)), loader.prompt_config.image_size)
        ).to_data_url()


class ZoomConfig(DetectionConfig):
    """Whole images, by default generated sheets of four elevations."""

    tile_size: TileSize | None = "none"
    task: ZoomTaskConfig = ZoomTaskConfig()

    @override
    def get_source_options(self) -> dict[str, Any]:
        defaults = {"elevations_per_sheet": 4} if self.source == "facades" else {}
        return defaults | super().get_source_options()


class ZoomTaskset(DetectionTaskset, vf.Taskset[ZoomTask, ZoomConfig]):
    """The library's taskset with zooming tasks."""

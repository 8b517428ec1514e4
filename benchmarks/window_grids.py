"""A fast source of small facades with about 13 windows each, which a tiny model can learn on a CPU."""

import numpy as np
from PIL import Image, ImageDraw

from object_detection_vl import Boxes, Sample
from object_detection_vl.core.box_ops import convert_to_xyxy, normalize_coordinates

SIDE = 128
FRAME_SCALE = 1.4
"""A window with its frame is this many times as wide and as tall as its glass."""
MARGIN_SCALE = 1.5
"""The same for a box with a margin. At 1.4, a box around the glass would already have IoU 0.5 with it."""


class WindowGrids:
    """`convention` is `glass` or `margin`: the same images, with boxes around the glass or with a margin."""

    def __init__(self, split="train", convention="margin", seed=0):
        self.seed = [seed, *split.encode()]
        self.box_scale = {"glass": 1.0, "margin": MARGIN_SCALE}[convention]

    def __getitem__(self, index):
        rng = np.random.default_rng([*self.seed, index])
        shape = np.array([rng.integers(3, 6), rng.integers(3, 5)])
        pitch = SIDE * rng.uniform(0.7, 0.98, 2) / shape
        origin = rng.uniform(0, SIDE - pitch * shape) + pitch / 2
        cells = np.array([(column, row) for row in range(shape[1]) for column in range(shape[0])])
        centers = origin + pitch * cells[rng.random(len(cells)) > 0.08]
        sizes = np.broadcast_to(pitch * rng.uniform(0.4, 0.62, 2), centers.shape)

        def build_boxes(scale):
            return convert_to_xyxy(np.hstack([centers, sizes * scale]), "cxcywh")

        wall, frame, glass = (tuple(rng.integers(low, low + 60, 3).tolist()) for low in (190, 115, 10))
        image = Image.new("RGB", (SIDE, SIDE), wall)
        for scale, color in ((FRAME_SCALE, frame), (1.0, glass)):
            for box in build_boxes(scale).round().astype(int):
                ImageDraw.Draw(image).rectangle((box - [0, 0, 1, 1]).tolist(), color)
        xyxy = normalize_coordinates(build_boxes(self.box_scale), image.size).round(-1).clip(0, 1000)
        return Sample(f"{self.seed}-{index}", image, Boxes.from_xyxy(xyxy, ["window"] * len(xyxy)), ("window",))

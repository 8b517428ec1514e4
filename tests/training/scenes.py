"""A fast source for the training tests."""

import numpy as np
from PIL import Image, ImageDraw

from object_detection_vl import Boxes, Sample

IMAGE_SIZE = 64


class Scenes:
    """`length` white images with two or three black rectangles each."""

    def __init__(self, split="train", length=40, label="window", side=IMAGE_SIZE):
        self.split = split
        self.length = length
        self.label = label
        self.side = side

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        rng = np.random.default_rng([index, *self.split.encode()])
        image = Image.new("RGB", (self.side, self.side), "white")
        rows = []
        for column in range(rng.integers(2, 4)):
            corner = 10 * np.array([32 * column + rng.integers(2, 10), rng.integers(10, 40)])
            rows.append(np.concatenate([corner, corner + np.array([200, 400])]))
            pixels = np.rint(rows[-1] * self.side / 1000) - [0, 0, 1, 1]
            ImageDraw.Draw(image).rectangle(pixels.tolist(), "black")
        return Sample(f"{self.split}-{index}", image, Boxes.from_xyxy(rows, [self.label] * len(rows)), (self.label,))

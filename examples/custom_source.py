"""A custom source. Try it with `odvl check examples/custom_source.py:Shapes`."""

import numpy as np
from PIL import Image, ImageDraw

import object_detection_vl as odvl

IMAGE_SIZE = 320
CELL_SIZE = 80
COLUMN_COUNT = IMAGE_SIZE // CELL_SIZE
CATEGORIES = ("circle", "square")


class Shapes:
    """Up to `max_shape_count` shapes in distinct grid cells. The source is infinite, because it has no `__len__`."""

    def __init__(self, split: str = "train", max_shape_count: int = 6) -> None:
        self.split = split
        self.max_shape_count = int(max_shape_count)

    def __getitem__(self, index: int) -> odvl.Sample:
        # A sample must depend on the split and the index, and on nothing else.
        rng = np.random.default_rng(np.random.SeedSequence([*self.split.encode(), index]))
        image = Image.new("RGB", (IMAGE_SIZE, IMAGE_SIZE), "white")
        draw = ImageDraw.Draw(image)
        records = []
        shape_count = rng.integers(1, self.max_shape_count + 1)
        for cell_index in sorted(rng.choice(COLUMN_COUNT**2, shape_count, replace=False)):
            row, column = divmod(cell_index, COLUMN_COUNT)
            top_left = np.array([column, row]) * CELL_SIZE + rng.integers(0, 30, 2)
            box = np.array([*top_left, *(top_left + rng.integers(20, 50))])
            label = str(rng.choice(CATEGORIES))
            color = tuple(rng.integers(0, 200, 3).tolist())
            draw_shape = draw.ellipse if label == "circle" else draw.rectangle
            draw_shape((box - [0, 0, 1, 1]).tolist(), color)  # Pillow includes the last row and column.
            records.append({"bbox_2d": box * 1000 / IMAGE_SIZE, "label": label})
        return odvl.Sample(f"{self.split}-{index}", image, odvl.Boxes.from_records(records), CATEGORIES)

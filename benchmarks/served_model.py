"""Write the small dataset on which a served model is compared with its adapter. See docs/deploying.md.

    uv run benchmarks/served_model.py DIRECTORY

Each image has one disk of one of two colors, in one of four places, so that SmolVLM learns it in minutes on a CPU.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

SPLIT_SIZES = {"train": 40, "val": 4, "test": 24}
SIZE = (512, 384)


def write_split(directory, image_count, rng):
    directory.mkdir(parents=True)
    rows = []
    for index in range(image_count):
        image = Image.fromarray(rng.integers(0, 120, (6, 8, 1), dtype=np.uint8).repeat(3, 2) + 120).resize(SIZE)
        left, top = rng.choice([100, 600], 2).tolist()
        box = [left, top, left + 300, top + 300]
        label = str(rng.choice(["red", "blue"]))
        ImageDraw.Draw(image).ellipse(
            (np.multiply(box, SIZE * 2) / 1000 + np.tile(rng.integers(-6, 7, 2), 2)).tolist(), label
        )
        image.save(directory / f"{index}.png")
        rows.append(json.dumps({"file_name": f"{index}.png", "ground_truth": [{"bbox_2d": box, "label": label}]}))
    (directory / "metadata.jsonl").write_text("\n".join(rows))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path)
    root = parser.parse_args().directory
    generator = np.random.default_rng(0)
    for split, count in SPLIT_SIZES.items():
        write_split(root / split, count, generator)

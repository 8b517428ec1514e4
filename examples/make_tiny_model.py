"""Make a tiny, partly trained Qwen3-VL with which to try `odvl train` on a CPU. It takes a few minutes."""

import argparse
from pathlib import Path

import tiny_model

from object_detection_vl.trainers.example_dataset import ExampleDataset


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--steps", type=int, default=600)
    flags = parser.parse_args()
    if flags.directory.exists():
        parser.error(f"{flags.directory} exists. Choose a new directory.")
    examples = ExampleDataset.open(
        count=flags.steps * tiny_model.BATCH_SIZE,
        style="flat",
        difficulty="easy",
        image_size=tiny_model.IMAGE_SIZE,
        seed=1000,
    )
    processor = tiny_model.create_tiny_processor()
    model = tiny_model.create_tiny_model(processor.tokenizer, seed=0)
    tiny_model.pretrain_model(model, processor, examples)
    tiny_model.save_model(model, processor, flags.directory)
    print(f"Model: {flags.directory}")


if __name__ == "__main__":
    main()

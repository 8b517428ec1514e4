"""Write a training set of photos with one feature disabled, for an ablation of transfer to real photographs.

uv run benchmarks/transfer.py DIRECTORY --without ornament
"""

import argparse
import json
from pathlib import Path
from typing import get_args

from object_detection_vl.core.images import encode_image
from object_detection_vl.core.splits import create_seed_sequence
from object_detection_vl.facades import GeneratorConfig, SceneRng, generate_facade
from object_detection_vl.facades.config import Feature


def write_image_folder(directory: Path, config: GeneratorConfig, seed: int, image_count: int) -> None:
    directory.mkdir(parents=True)
    with (directory / "metadata.jsonl").open("w") as metadata:
        for index in range(image_count):
            facade = generate_facade(SceneRng.from_seed_sequence(create_seed_sequence(seed, "train", index)), config)
            encoded = encode_image(facade.image)
            file_name = f"{index:06}{encoded.suffix}"
            (directory / file_name).write_bytes(encoded.data)
            print(json.dumps({"file_name": file_name, "ground_truth": facade.boxes.to_records()}), file=metadata)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--without", choices=["perspective", *get_args(Feature)], required=True)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("-n", "--count", type=int, default=250)
    arguments = parser.parse_args()
    if arguments.without == "perspective":
        config = GeneratorConfig(style="photo", camera="elevation")
    else:
        config = GeneratorConfig(style="photo", disabled_features=(arguments.without,))
    write_image_folder(arguments.directory, config, arguments.seed, arguments.count)


if __name__ == "__main__":
    main()

"""CPU time to the first sample of large COCO and Parquet datasets, how each reader scales, and JPEG decoding."""

import io
import json
import os
import sys
import tempfile
import time
from contextlib import chdir
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet
from PIL import Image
from timing import measure_call, measure_command

from object_detection_vl import open_source
from object_detection_vl.core.images import read_image
from object_detection_vl.registries import FORMATS

BOXES_PER_IMAGE = 8
LARGE_IMAGE_COUNT = 100_000
MAX_LINKS_PER_FILE = 50_000
FRAMES_PER_VIDEO = 5
# Imports are not timed for any loader.
IMPORT_PACKAGE = (
    "import object_detection_vl.sources.dataset, object_detection_vl.sources as s, object_detection_vl.registries as r;"
    "list(r.FORMATS.values())"
)
COCO_LOADERS = {
    "ours": (IMPORT_PACKAGE, "s.open_source('coco')[0]"),
    "pycocotools": ("from pycocotools.coco import COCO", "COCO('coco/all.json')"),
    "supervision": ("import supervision as s", "s.DetectionDataset.from_coco('coco', 'coco/all.json')"),
}
VOC_OBJECT = (
    "<object><name>a</name><bndbox><xmin>9</xmin><ymin>9</ymin><xmax>99</xmax><ymax>99</ymax></bndbox></object>"
)
VOC_FILE = f"<annotation>{VOC_OBJECT * BOXES_PER_IMAGE}</annotation>"


def write_images(directory: Path, stems: list[str]) -> None:
    for index, stem in enumerate(stems):
        path = directory / f"{stem}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        if index % MAX_LINKS_PER_FILE == 0:
            original = path
            Image.new("RGB", (640, 480), "gray").save(original)
        else:
            os.link(original, path)


def build_annotation_files(format: str, stems: list[str]) -> dict[str, str]:
    """Return the text of each annotation file of a dataset in `format`."""
    match format:
        case "yolo":
            return {"classes.txt": "a"} | {f"{stem}.txt": "0 0.5 0.5 0.1 0.1\n" * BOXES_PER_IMAGE for stem in stems}
        case "voc" | "voc, repeated frame names":
            return {f"{stem.replace('JPEGImages', 'Annotations')}.xml": VOC_FILE for stem in stems}
        case "dota":
            return {f"labelTxt/{stem}.txt": "9 9 99 9 99 99 9 99 a 0\n" * BOXES_PER_IMAGE for stem in stems}
        case "labelme":
            shapes = [{"label": "a", "shape_type": "rectangle", "points": [[9, 9], [99, 99]]}] * BOXES_PER_IMAGE
            return {f"{stem}.json": json.dumps({"shapes": shapes, "imagePath": f"{stem}.jpg"}) for stem in stems}
        case "cvat":
            boxes = '<box label="a" xtl="9" ytl="9" xbr="99" ybr="99"/>' * BOXES_PER_IMAGE
            images = "".join(f'<image name="{stem}.jpg" width="640" height="480">{boxes}</image>' for stem in stems)
            return {"annotations.xml": f"<annotations>{images}</annotations>"}
        case "createml":
            items = [{"label": "a", "coordinates": {"x": 54, "y": 54, "width": 90, "height": 90}}] * BOXES_PER_IMAGE
            return {"all.json": json.dumps([{"image": f"{stem}.jpg", "annotations": items} for stem in stems])}
        case "tensorflow-csv":
            rows = "".join(f"{stem}.jpg,640,480,a,9,9,99,99\n" * BOXES_PER_IMAGE for stem in stems)
            return {"all.csv": "filename,width,height,class,xmin,ymin,xmax,ymax\n" + rows}
        case "grounding":
            answer = "<ref-object><bbox>" * BOXES_PER_IMAGE
            messages = [{"role": "user", "content": "<image>Find them."}, {"role": "assistant", "content": answer}]
            objects = {"ref": ["a"] * BOXES_PER_IMAGE, "bbox": [[9, 9, 99, 99]] * BOXES_PER_IMAGE}
            rows = ({"messages": messages, "images": [f"{stem}.jpg"], "objects": objects} for stem in stems)
            return {"all.jsonl": "\n".join(map(json.dumps, rows))}
    raise ValueError(f"Unknown format {format!r}.")


def measure_loader(imports: str, statement: str, **options) -> tuple[float, float]:
    """Return the best of two runs: the CPU seconds of `statement`, and the peak memory in MB."""
    timed = f"start = process_time(); {statement}; open('seconds', 'w').write(str(process_time() - start))"
    code = f"from time import process_time; {imports}; {timed}"
    results = []
    for _ in range(2):
        _, megabytes = measure_command([sys.executable, "-c", code], **options)
        results.append((float(Path("seconds").read_text()), megabytes))
    return min(results)


def benchmark_coco() -> None:
    boxes = np.random.default_rng(0).uniform(10, 200, (LARGE_IMAGE_COUNT * BOXES_PER_IMAGE, 4)).round(2).tolist()
    image_ids = range(LARGE_IMAGE_COUNT)
    document = {
        "images": [{"id": index, "file_name": f"{index}.jpg", "width": 640, "height": 480} for index in image_ids],
        "annotations": [
            {
                "id": index,
                "image_id": index // BOXES_PER_IMAGE,
                "category_id": index % 80,
                "bbox": box,
                "area": 1,
                "iscrowd": 0,
            }
            for index, box in enumerate(boxes)
        ],
        "categories": [{"id": index, "name": f"class {index}"} for index in range(80)],
    }
    write_images(Path("coco"), list(map(str, image_ids)))
    Path("coco/all.json").write_text(json.dumps(document))
    results = {name: measure_loader(*loader) for name, loader in COCO_LOADERS.items()}
    for name, (seconds, megabytes) in results.items():
        ratio = seconds / results["ours"][0]
        print(f"COCO, {name}: {seconds:.2f} s, {ratio:.1f} times ours, {megabytes:.0f} MB")


def benchmark_parquet() -> None:
    buffer = io.BytesIO()
    Image.new("RGB", (64, 48), "gray").save(buffer, "PNG")
    images = [{"bytes": buffer.getvalue(), "path": f"{index}.png"} for index in range(LARGE_IMAGE_COUNT)]
    records = [{"bbox_2d": [9.0, 9.0, 990.0, 990.0], "label": "a"}] * BOXES_PER_IMAGE
    table = pyarrow.table({"image": images, "ground_truth": [records] * LARGE_IMAGE_COUNT})
    pyarrow.parquet.write_table(table, "train.parquet", row_group_size=1000)
    environment = os.environ | {"HF_DATASETS_CACHE": str(Path("cache").absolute())}
    imports = f"import datasets; {IMPORT_PACKAGE}"
    seconds, megabytes = measure_loader(imports, "s.open_source('train.parquet', 'train')[0]", env=environment)
    print(f"Parquet: {seconds:.2f} s, {megabytes:.0f} MB")


def benchmark_readers() -> None:
    formats = (
        "yolo",
        "voc",
        "voc, repeated frame names",
        "labelme",
        "cvat",
        "createml",
        "tensorflow-csv",
        "dota",
        "grounding",
    )
    list(FORMATS.values())  # Imports the readers before they are timed.
    for format in formats:
        for image_count in (1000, 10_000):
            stems = list(map(str, range(image_count)))
            if "repeated" in format:
                stems = ["JPEGImages/{}/{}".format(*divmod(index, FRAMES_PER_VIDEO)) for index in range(image_count)]
            directory = Path(f"{format}-{image_count}")
            write_images(directory, stems)
            for name, text in build_annotation_files(format, stems).items():
                (directory / name).parent.mkdir(parents=True, exist_ok=True)
                (directory / name).write_text(text)
            start_time = time.process_time()
            source = open_source(directory)
            open_seconds = time.process_time() - start_time
            assert (
                sum(len(source.get_layout(index).boxes) for index in range(len(source)))
                == image_count * BOXES_PER_IMAGE
            )
            label_seconds = time.process_time() - start_time - open_seconds
            print(f"{format}, {image_count} images: open {open_seconds:.2f} s, every label {label_seconds:.2f} s")


def benchmark_jpeg() -> None:
    path = Path("large.jpg")
    open_source(style="flat", image_size=4096)[1].image.save(path, quality=92)
    seconds = measure_call(partial(read_image, path, "", 640))
    full_seconds = measure_call(lambda: Image.open(path).convert("RGB").thumbnail((640, 640), Image.Resampling.LANCZOS))
    print(
        f"A 4096-pixel JPEG at 640: {seconds * 1000:.0f} ms, {full_seconds / seconds:.1f} times a full decode's speed"
    )


BENCHMARKS = {
    "coco": benchmark_coco,
    "parquet": benchmark_parquet,
    "readers": benchmark_readers,
    "jpeg": benchmark_jpeg,
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch_directory, chdir(scratch_directory):
        for benchmark_name in sys.argv[1:] or BENCHMARKS:
            BENCHMARKS[benchmark_name]()

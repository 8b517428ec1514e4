"""Conversations for supervised fine-tuning in other trainers, with the prompts and answers of `odvl train`."""

import json
from posixpath import join

from object_detection_vl.config import PromptConfig
from object_detection_vl.core.sample import Sample
from object_detection_vl.core.splits import format_file_stem
from object_detection_vl.evaluation.example import build_example
from object_detection_vl.export.staging import EncodedRecord
from object_detection_vl.formats.grounding import LLAMA_FACTORY_INDEX_FILE
from object_detection_vl.formats.writer import DatasetWriter, ExportRecord

SUPPORTS_IGNORE_REGIONS = True
SUPPORTS_QUERIES = True
_SHAREGPT_LAYOUT = {
    "formatting": "sharegpt",
    "columns": {"messages": "messages", "images": "images"},
    "tags": {f"{name}_tag": name for name in ("role", "content", "user", "assistant", "system")},
}
"""How LLaMA-Factory's `dataset_info.json` describes the rows."""


def encode_conversation(sample: Sample, split: str, config: PromptConfig) -> EncodedRecord:
    """Return the conversation for `sample`, and its image at the size that the model receives."""
    example = build_example(sample, config)
    image = example.prompt.encoded_image
    answer = {"role": "assistant", "content": example.key.format_answer()}
    record = ExportRecord(
        id=sample.id,
        split=split,
        name=format_file_stem(sample.id) + image.suffix,
        size=example.prompt.image_size,
        target=example.key,
        columns={"messages": [*example.prompt.to_tagged_messages(), answer], "solution": example.key.to_json()},
    )
    return record, image.data


def write_dataset(writer: DatasetWriter) -> None:
    """Write one JSON Lines file for each split, with `messages`, `images` and the answer key as `solution`."""
    for split in writer.splits:
        with writer.open_file(f"{split or 'data'}.jsonl") as stream:
            for record in writer.iterate_records(split):
                columns = record.columns or {}
                image = writer.move_image(record, join("images", split))
                path = str(writer.root.resolve() / image)  # ms-swift reads a relative path from its own directory.
                row = {"messages": columns["messages"], "images": [path], "solution": columns["solution"]}
                stream.write(json.dumps(row, ensure_ascii=False).encode() + b"\n")
    datasets = {
        split or "data": {"file_name": f"{split or 'data'}.jsonl", **_SHAREGPT_LAYOUT} for split in writer.splits
    }
    writer.write_text(LLAMA_FACTORY_INDEX_FILE, json.dumps(datasets, indent=2) + "\n")

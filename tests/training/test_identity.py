"""Every setting and every input file identifies a run, unless it is declared harmless."""

import json
import random
import shutil
from pathlib import Path

import pytest
from pydantic import BaseModel
from training.runs import FailingCallback, StepError, build_config, write_scene_dataset

from object_detection_vl import InputError
from object_detection_vl.cli.detect import detect_objects
from object_detection_vl.finetuning.config import RESUME_MUTABLE_FIELDS, RESUME_MUTABLE_STAGE_PREFIXES, TrainConfig
from object_detection_vl.finetuning.identity import build_identity
from object_detection_vl.finetuning.plan import build_plan
from object_detection_vl.finetuning.runner import train

REWARD = (
    "from weights import SCALE\n\ndef count_boxes(predictions, ground_truth):\n    return SCALE * len(predictions)\n"
)


def list_setting_names(config, prefix=()):
    for name, value in config:
        yield from list_setting_names(value, (*prefix, name)) if isinstance(value, BaseModel) else [(*prefix, name)]


def change_setting(config, names):
    value = getattr(config, names[0])
    if len(names) > 1:
        changed = change_setting(value, names[1:])
    elif isinstance(value, bool):
        changed = not value
    else:
        changed = value + 1 if isinstance(value, int | float) else "changed"
    return config.model_copy(update={names[0]: changed})


def flip_middle_byte(file):
    data = bytearray(file.read_bytes())
    data[random.Random(file.name).randrange(len(data) // 2, len(data) * 3 // 5)] ^= 1
    file.write_bytes(data)


@pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")
def test_every_setting_changes_the_identity_unless_it_is_harmless(model_directory):
    plan = build_plan(build_config(model_directory, options={"length": 2}))
    unchanged = set()
    all_names = list(list_setting_names(plan.config))
    for names in all_names:
        identity = build_identity(change_setting(plan.config, names), plan.model_path, plan.data, 1)
        if identity.compute_digest() == plan.identity.compute_digest():
            unchanged.add(names)
    assert {names[0] for names in all_names} == TrainConfig.model_fields.keys()
    assert unchanged == {
        names
        for names in all_names
        if names[0] in RESUME_MUTABLE_FIELDS or (len(names) > 1 and names[1].startswith(RESUME_MUTABLE_STAGE_PREFIXES))
    }


def test_every_input_file_changes_the_identity(model_directory):
    shutil.copytree(model_directory, "base")
    train(build_config("base", method="sft", output="first"))
    write_scene_dataset("data/train", "train", 2, suffix=".bmp", side=256)
    write_scene_dataset("data/val", "val", 1, suffix=".bmp", side=256)
    Path("reward.py").write_text(REWARD)
    Path("weights.py").write_text("SCALE = 0.1\n")
    Path("prompt.txt").write_text("Find {categories}.")
    settings = {"source": "data", "eval_samples": 1, "reward": "reward.py:count_boxes", "prompt_template": "prompt.txt"}

    def compute_digest():
        return build_plan(build_config("first", **settings)).identity.compute_digest()

    digests = [compute_digest(), compute_digest()]
    assert digests[0] == digests.pop()
    for file in [
        *Path("data").rglob("*.bmp"),
        *Path("base").glob("*.safetensors"),
        *Path("first/model").glob("*.safetensors"),
    ]:
        flip_middle_byte(file)
        digests.append(compute_digest())
    for file in ["reward.py", "weights.py", "prompt.txt", "first/model/chat_template.jinja"]:
        Path(file).write_text(Path(file).read_text() + "#")
        digests.append(compute_digest())
    for file in Path("data").rglob("metadata.jsonl"):
        rows = list(map(json.loads, file.read_text().splitlines()))
        rows[0]["ground_truth"].pop()
        file.write_text("\n".join(map(json.dumps, rows)))
        digests.append(compute_digest())
    assert len(set(digests)) == len(digests) == 12


def test_edited_factory_changes_the_identity(model_directory):
    shutil.copy(Path(__file__).with_name("scenes.py"), "mine.py")
    first = build_plan(build_config(model_directory, source="mine.py:Scenes")).identity
    Path("mine.py").write_text(Path("mine.py").read_text() + "# An edit may change only later samples.")
    assert build_plan(build_config(model_directory, source="mine.py:Scenes")).identity != first


def test_detections_of_other_weights_are_not_reused(model_directory):
    shutil.copytree(model_directory, "model")
    write_scene_dataset("photos", "val", 1)
    settings = {"model": "model", "categories": ["window"], "max_tokens": 60}
    detect_objects(Path("photos"), **settings)
    flip_middle_byte(Path("model/model.safetensors"))
    with pytest.raises(InputError, match="model_digest"):
        detect_objects(Path("photos"), **settings)


@pytest.mark.parametrize("changes", [{}, {"image_size": 96}])
def test_results_survive_when_the_weights_are_moved_away(model_directory, changes):
    train(build_config(model_directory, method="sft"))
    curves = Path("run/sft/curves.jsonl").read_bytes()
    for directory in [Path("run/model"), *Path("run/sft").glob("checkpoint-*")]:
        shutil.rmtree(directory)
    with pytest.raises(InputError, match=r"finished run|image_size"):
        train(build_config(model_directory, method="sft", **changes))
    assert Path("run/sft/curves.jsonl").read_bytes() == curves


def test_logs_of_a_replaced_attempt_are_archived(model_directory):
    with pytest.raises(StepError):
        train(build_config(model_directory, method="sft"), [FailingCallback(1)])
    curves = Path("run/sft/curves.jsonl").read_bytes()
    train(build_config(model_directory, method="sft", image_size=96))
    assert Path("run/earlier-attempt/sft/curves.jsonl").read_bytes() == curves

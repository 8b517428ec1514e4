import json
import multiprocessing
import operator
import pickle
from pathlib import Path

import pyarrow.parquet
import pytest

from object_detection_vl import InputError, open_source
from object_detection_vl.baseline import serve_chat_completions
from object_detection_vl.core.images import decode_data_url, read_image
from object_detection_vl.export import export_source
from object_detection_vl.trainers import ms_swift, trl, verl
from object_detection_vl.trainers.example_dataset import ExampleDataset
from support.commands import ROOT
from support.endpoints import evaluate_in_process, make_oracle_model, read_episodes, read_rewards
from support.keys import build_key

RECORD = {"bbox_2d": [10, 10, 90, 90], "label": "window"}
ANSWER_KEY = build_key([RECORD], ["window"], "qwen3", (64, 64)).to_json()


def score_with_each_adapter(reply, answer_key=ANSWER_KEY, **settings):
    registry = {}
    ms_swift.register(registry, **settings)
    trl_reward, swift_reward = pickle.loads(pickle.dumps((trl.Reward(**settings), registry["detection"](args=None))))
    forms = [reply, [{"role": "assistant", "content": reply}], [{"content": [{"type": "text", "text": reply}]}]]
    return [
        *trl_reward(completions=forms, answer_key=[answer_key] * 3, prompts=None),
        verl.compute_score("", reply, answer_key, {}, reward_router_address=None, **settings)["score"],
        *swift_reward([reply], solution=[answer_key], trainer_state=None),
    ]


def test_environment_and_adapters_give_the_same_prompt_image_and_reward():
    options = {"descriptions": {"window": "a glazed opening"}, "system_prompt": "Be exact."}
    answer_partially = make_oracle_model(
        4, split="train", transform=lambda boxes: boxes.select(slice(2, None)), **options
    )
    flags = [
        "--env.taskset.descriptions",
        json.dumps(options["descriptions"]),
        "--env.taskset.system-prompt",
        "Be exact.",
    ]
    with serve_chat_completions(lambda request: "Found: " + answer_partially(request)) as url:
        evaluate_in_process(
            url, "-n", 4, "--env.taskset.split", "train", "--env.taskset.task.reward", "soft_f1", *flags
        )
    trl_rows = trl.dataset("facades", 4, **options)
    verl.write_parquet("verl.parquet", count=4, **options)
    ms_swift.write_jsonl("swift.jsonl", count=4, **options)
    for episode, reward in zip(read_episodes(), read_rewards(), strict=True):
        index = episode["task"]["data"]["position"]
        system, (image_part, text_part), reply = (node["message"]["content"] for node in episode["traces"][0]["nodes"])
        trl_row = trl_rows[index]
        verl_row = pyarrow.parquet.read_table("verl.parquet").to_pylist()[index]
        swift_row = json.loads(Path("swift.jsonl").read_text().splitlines()[index])
        assert [message["content"] for message in trl_row["prompt"]] == [
            [{"type": "text", "text": system}],
            [{"type": "image"}, text_part],
        ]
        assert verl_row["prompt"] == swift_row["messages"]
        assert [message["content"] for message in verl_row["prompt"]] == [system, "<image>" + text_part["text"]]
        images = [
            trl_row["image"],
            read_image(verl_row["images"][0]["bytes"], ""),
            decode_data_url(swift_row["images"][0]),
        ]
        assert {image.tobytes() for image in images} == {decode_data_url(image_part["image_url"]["url"]).tobytes()}
        assert trl_row["answer_key"] == verl_row["reward_model"]["ground_truth"] == swift_row["solution"]
        assert score_with_each_adapter(reply, trl_row["answer_key"], reward="soft_f1") == pytest.approx([reward] * 5)


def test_every_adapter_applies_the_weights():
    assert score_with_each_adapter("[]", format_weight=0.7) == [0.7] * 5


def test_every_adapter_applies_a_custom_reward():
    Path("mine.py").write_text("def half(predictions, ground_truth): return 0.5")
    assert score_with_each_adapter("[]", reward="mine.py:half") == pytest.approx([0.6] * 5)


def test_every_adapter_scores_truncated_reasoning_zero():
    assert score_with_each_adapter(f"Maybe [{json.dumps(RECORD)}]. Wait, no") == [0] * 5


@pytest.mark.parametrize(
    "create", [trl.Reward, ms_swift.Reward, lambda **settings: verl.compute_score("", "[]", ANSWER_KEY, **settings)]
)
def test_misspelled_setting_is_rejected(create):
    with pytest.raises(InputError, match="format_wieght"):
        create(format_wieght=1)


def test_existing_file_is_not_overwritten():
    Path("train.parquet").touch()
    with pytest.raises(InputError, match="exists"):
        verl.write_parquet("train.parquet", count=1)


def test_every_kind_of_source_reaches_a_spawned_worker():
    formats = ["imagefolder", "parquet", "coco", "yolo", "voc", "label-studio"]
    for name in formats:
        export_source("facades", Path(name), name, count=6, image_size=128)
    Path("mix.toml").write_text('[[parts]]\nsource = "coco"\n[[parts]]\nstyle = "flat"\n')
    with multiprocessing.get_context("spawn").Pool(1) as worker:
        for source in [*formats, "facades", "mix.toml", f"{ROOT}/examples/custom_source.py:Shapes"]:
            rows = trl.dataset(source, 3, image_size=128, tile_size=100)
            worker_row = worker.apply(operator.getitem, (rows, 2))
            local_row = rows[2]
            assert worker_row.pop("image").tobytes() == local_row.pop("image").tobytes()
            assert worker_row == local_row, source


def test_each_epoch_covers_the_training_split_in_a_new_order():
    export_source("facades", Path("data"), count=10, image_size=128)
    training_ids = {sample.id for sample in open_source("data", "train")}
    ids = [example.sample.id for example in ExampleDataset.open("data", 2 * len(training_ids))]
    first_epoch = ids[: len(training_ids)]
    second_epoch = ids[len(training_ids) :]
    assert set(first_epoch) == set(second_epoch) == training_ids and first_epoch != second_epoch


def test_rejected_example_is_replaced_with_an_unused_one():
    examples = ExampleDataset.open("facades", 10, image_size=256)
    examples.is_accepted = lambda key: len(key.boxes) < 8
    assert all(len(example.key.boxes) < 8 for example in examples)
    assert len({example.sample.id for example in examples}) == 10


def test_trl_dataset_is_picklable_after_use():
    rows = trl.dataset("facades", count=2, image_size=128)
    answer_key = rows[0]["answer_key"]
    assert pickle.loads(pickle.dumps(rows))[0]["answer_key"] == answer_key

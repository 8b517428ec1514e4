import json
from collections import Counter
from pathlib import Path

import pytest
from PIL import Image

from object_detection_vl import InputError
from object_detection_vl.baseline import serve_chat_completions
from object_detection_vl.core.images import decode_data_url
from object_detection_vl.environment.replay import parse_replay_arguments, replay_run
from object_detection_vl.environment.resume import check_same_evaluation
from object_detection_vl.errors import RewardError
from object_detection_vl.export import export_source
from object_detection_vl.report import write_report
from object_detection_vl.utils.files import lock_directory
from support.commands import ROOT
from support.endpoints import (
    evaluate_in_process,
    get_image_url,
    get_prompt_text,
    make_oracle_model,
    read_episodes,
    read_rewards,
    run_vf_eval,
)
from support.sheets import answer_from_pixels, write_sheet_dataset

DATASET_FLAGS = ("--env.taskset.source", "data", "--env.taskset.split", "all")
SHAPES = f"{ROOT}/examples/custom_source.py:Shapes"


def record_requests(model, requests):
    return lambda request: requests.append(request) or model(request)


def test_ground_truth_scores_one_and_every_request_has_its_image():
    requests = []
    model = record_requests(make_oracle_model(6, style="all", categories="window,door"), requests)
    with serve_chat_completions(model) as url:
        process = run_vf_eval(
            url, "-n", 6, "-r", 3, "--env.taskset.style", "all", "--env.taskset.categories", "window,door"
        )
    assert read_rewards() == pytest.approx([1] * 18)
    assert set(Counter(map(get_image_url, requests)).values()) == {3}
    assert "reward 1.000, F1 1.000" in process.stderr


def test_infinite_evaluation_defaults_to_100_tasks():
    with serve_chat_completions(lambda request: "I see a house with 3 windows.") as url:
        evaluate_in_process(url, "-s", "--env.taskset.source", SHAPES)
    assert read_rewards() == [0] * 100


def test_key_on_a_trace_selects_its_task():
    with serve_chat_completions(make_oracle_model(2)) as url:
        evaluate_in_process(url, "-n", 2)
        task = read_episodes()[1]["traces"][0]["task"]
        evaluate_in_process(url, "--select.include.idx", "0:2", "--select.exclude.keys", task["key"], name="rest")
    assert [episode["task"]["data"]["position"] for episode in read_episodes("rest")] == [1 - task["data"]["position"]]


def test_stock_harness_gets_the_image():
    with serve_chat_completions(make_oracle_model(1)) as url:
        run_vf_eval(url, "-n", 1, "--env.agent.harness.id", "null")
    assert read_rewards() == pytest.approx([1])


def test_best_of_n_sends_the_image_and_is_reported():
    with serve_chat_completions(make_oracle_model(2)) as url:
        evaluate_in_process(url, "-n", 2, "--env.id", "best-of-n", "--env.n", 3)
    assert read_rewards() == pytest.approx([1] * 6)
    assert len(write_report([Path("outputs/run")], Path("report.html")).runs[0].run.rollouts) == 6


def test_real_photographs_score_one(public_data):
    directory = public_data / "cmp-facades"
    with serve_chat_completions(make_oracle_model(94, directory, "all")) as url:
        evaluate_in_process(url, "--env.taskset.source", directory, "--env.taskset.split", "all")
    assert read_rewards() == pytest.approx([1] * 94)


def test_dialect_follows_the_model_name():
    requests = []
    with serve_chat_completions(record_requests(make_oracle_model(3, dialect="qwen2.5"), requests)) as url:
        evaluate_in_process(url, "-n", 3, model="Qwen/Qwen2.5-VL-3B-Instruct")
    assert read_rewards() == pytest.approx([1] * 3, abs=1e-3)
    assert all(side % 28 == 0 for request in requests for side in decode_data_url(get_image_url(request)).size)


def test_summary_and_report_name_the_flag_for_a_dialect_mismatch():
    with serve_chat_completions(make_oracle_model(6, answer_dialect="fractions")) as url:
        summary = evaluate_in_process(url, "-n", 6)
    for lines in (summary.format_lines(), write_report([Path("outputs/run")], Path("report.html")).format_lines()):
        assert "--env.taskset.dialect fractions" in lines[-1]


def test_limit_takes_the_same_unbiased_sample_of_a_sorted_dataset():
    Path("data").mkdir()
    rows = []
    for index in range(60):
        Image.new("RGB", (40, 40), (index, 0, 0)).save(f"data/{index:02}.png")
        rows.append(
            {
                "file_name": f"{index:02}.png",
                "ground_truth": [{"bbox_2d": [0, 0, 500, 500], "label": "cat" if index < 30 else "dog"}],
            }
        )
    Path("data/metadata.jsonl").write_text("\n".join(map(json.dumps, rows)))
    with serve_chat_completions(lambda request: json.dumps(rows[0]["ground_truth"])) as url:
        summaries = [evaluate_in_process(url, "-n", 20, *DATASET_FLAGS, name=name) for name in "ab"]
    assert 0.25 <= summaries[0].counts.f1 <= 0.75
    assert len({episode["task"]["data"]["id"] for name in "ab" for episode in read_episodes(name)}) == 20


def test_resume_reruns_changed_samples_and_sets_their_rows_aside():
    export_source("facades", Path("data"), count=4, image_size=128)
    requests = []
    with serve_chat_completions(record_requests(lambda request: "[]", requests)) as url:
        evaluate_in_process(url, *DATASET_FLAGS)
        rows = [json.loads(line) for line in Path("data/metadata.jsonl").read_text().splitlines()]
        rows[2]["ground_truth"].append({"bbox_2d": [0, 0, 100, 100], "label": "window"})
        Path("data/metadata.jsonl").write_text("\n".join(map(json.dumps, rows)))
        summary = evaluate_in_process(url, *DATASET_FLAGS, "--resume")
    assert (len(requests), len(read_episodes()), summary.scored_count) == (5, 4, 4)
    assert (
        json.loads(Path("outputs/run/traces.set-aside.jsonl").read_text())["task"]["data"]["id"] == rows[2]["file_name"]
    )


@pytest.mark.parametrize(
    ("flags", "names"),
    [
        ((), {}),
        (("--resume",), {"model": "other-model"}),
        (("--resume", "--env.taskset.task.reward", "strict"), {}),
        (("--resume", "--sampling.temperature", 1), {}),
        (("--resume", "--env.taskset.system-prompt", "Be exact."), {}),
    ],
)
def test_stored_run_is_not_mixed_with_other_settings(flags, names):
    with serve_chat_completions(lambda request: "[]") as url:
        evaluate_in_process(url, "-n", 1)
        stored = Path("outputs/run/traces.jsonl").read_bytes()
        with pytest.raises(InputError, match=r"run\.name"):
            evaluate_in_process(url, "-n", 2, *flags, **names)
    assert Path("outputs/run/traces.jsonl").read_bytes() == stored


def test_second_process_cannot_write_a_running_run():
    with serve_chat_completions(lambda request: "[]") as url, lock_directory(Path("outputs/run")):
        assert "Another process" in run_vf_eval(url, "-n", 1, "--resume", ok=False).stderr


def test_transient_source_error_fails_no_rollout():
    Path("flaky.py").write_text(
        "import object_detection_vl as odvl\n"
        "class Flaky:\n"
        "    calls = 0\n"
        "    def __getitem__(self, index):\n"
        "        import threading\n"
        "        Flaky.calls += threading.current_thread() is not threading.main_thread()\n"
        "        if Flaky.calls == 1: raise RuntimeError('killed')\n"
        "        return odvl.open_source(image_size=128)[index]\n"
    )
    with serve_chat_completions(lambda request: "[]") as url:
        assert evaluate_in_process(url, "-n", 1, "-r", 4, "--env.taskset.source", "flaky.py:Flaky").scored_count == 4


def test_invalid_input_gets_one_line_before_any_request():
    export_source("facades", Path("data"), count=3)
    image_file = sorted(Path("data").glob("0*"))[1]
    image_file.write_bytes(image_file.read_bytes()[:2000])
    requests = []
    with serve_chat_completions(requests.append) as url:
        for flags, expected in (
            (("--env.taskset.source", "no/such/directory"), "no/such"),
            (DATASET_FLAGS, image_file.name),
        ):
            process = run_vf_eval(url, *flags, ok=False)
            assert expected in process.stderr and len(process.stderr.splitlines()) == 1
    assert not requests


def test_prompt_settings_reach_the_request_and_the_report():
    requests = []
    flags = ["--env.taskset.system-prompt", "Be exact.", "--env.taskset.descriptions", '{"window": "a glazed opening"}']
    flags += ["--env.taskset.prompt-template", "Find {categories}. {descriptions}", "--sampling.temperature", 0]
    with serve_chat_completions(record_requests(lambda request: "[]", requests)) as url:
        evaluate_in_process(url, "-n", 1, *flags)
    assert requests[0]["messages"][0] == {"role": "system", "content": "Be exact."}
    assert get_prompt_text(requests[0]) == 'Find window. "window": a glazed opening.'
    (rollout,) = write_report([Path("outputs/run")], Path("report.html")).runs[0].run.rollouts
    assert rollout.prompt.startswith("Be exact.\n\nFind window.") and rollout.sampling == {"temperature": 0}


def test_resume_does_not_mix_two_versions_of_a_reward_file():
    flags = ("--env.taskset.task.reward", "mine.py:compute_reward")
    requests = []
    with serve_chat_completions(record_requests(lambda request: "[]", requests)) as url:
        for value, task_count, resume_flags in ((0, 1, ()), (1, 2, ("--resume",)), (1, 3, ("--resume",))):
            Path("mine.py").write_text(f"def compute_reward(predictions, ground_truth): return {value}")
            run_vf_eval(url, "-n", task_count, *flags, *resume_flags)
    assert (read_rewards(), len(requests)) == (pytest.approx([1, 1, 1]), 4)


def test_custom_and_extra_rewards_are_in_the_reported_formula():
    Path("mine.py").write_text("def half(predictions, ground_truth): return 0.5\nasync def bonus(trace): return 1.0")
    flags = [
        "--env.taskset.task.reward",
        "mine.py:half",
        "--env.taskset.task.rewards",
        '{"bonus": {"fn": "mine:bonus", "weight": 0.1}}',
    ]
    with serve_chat_completions(lambda request: "[]") as url:
        run_vf_eval(url, "-n", 1, *flags, env={"PYTHONPATH": "."})
    assert read_rewards() == pytest.approx([0.7])
    write_report([Path("outputs/run")], Path("report.html"))
    assert "0.2 format + 0.8 mine.py:half + 0.1 bonus" in Path("report.html").read_text()


def test_failing_custom_reward_stops_the_run():
    Path("mine.py").write_text("def broken(predictions, ground_truth): return float('nan')")
    requests = []
    with (
        serve_chat_completions(record_requests(lambda request: "[]", requests)) as url,
        pytest.raises(RewardError, match="broken"),
    ):
        evaluate_in_process(url, "-n", 20, "-c", 1, "--env.taskset.task.reward", "mine.py:broken")
    assert len(requests) == 1 and read_rewards() == []


def test_large_sheet_is_tiled_and_scored_as_a_whole_image():
    write_sheet_dataset(Path("data"))
    with serve_chat_completions(answer_from_pixels) as url:
        whole = evaluate_in_process(url, *DATASET_FLAGS, "--env.taskset.tile-size", "none", name="whole")
        evaluate_in_process(url, *DATASET_FLAGS, "-r", 2)
    tiles = write_report([Path("outputs/run")], Path("report.html")).runs[0].tiles
    assert (whole.counts.f1, tiles.counts.f1, tiles.image_count) == (0, 1, 2)


def test_resume_refuses_another_value_of_a_setting_that_a_preset_adds():
    def build_config(**task):
        return {"model": "m", "env": {"taskset": {"task": task}}}

    Path("run/configs/resolved").mkdir(parents=True)
    Path("run/configs/resolved/eval.json").write_text(json.dumps(build_config(max_zooms=4)))
    check_same_evaluation(Path("run"), build_config(max_zooms=4))
    with pytest.raises(InputError, match="max_zooms"):
        check_same_evaluation(Path("run"), build_config(max_zooms=0))


def test_replay_names_a_corrupt_line():
    Path("run").mkdir()
    Path("run/traces.jsonl").write_text('\n{"task": \n')
    with pytest.raises(InputError, match="line 2"):
        replay_run(*parse_replay_arguments(["run"]))

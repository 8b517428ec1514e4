import json
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from object_detection_vl.baseline import serve_chat_completions
from object_detection_vl.cli.demo import run_demo
from object_detection_vl.cli.report import create_report
from object_detection_vl.errors import InputError
from object_detection_vl.export import export_source
from object_detection_vl.report import write_report
from support.commands import ROOT
from support.endpoints import evaluate_in_process, make_oracle_model

MARKUP = "\"'><img src=x onerror=alert(1)><script>alert(2)<script>{{7*7}}"
SAMPLE_COUNT = 12


def write_report_with_markup():
    """Write a report of two runs with markup in every user-supplied text, and return the number of false negatives."""
    export_source(f"{ROOT}/examples/custom_source.py:Shapes", Path("data"), count=SAMPLE_COUNT)
    rows = [json.loads(line) for line in Path("data/metadata.jsonl").read_text().splitlines()]
    for row in rows:
        Path("data", row["file_name"]).rename(Path("data", MARKUP + row["file_name"]))
        row.update(
            file_name=MARKUP + row["file_name"], ground_truth=[{**box, "label": MARKUP} for box in row["ground_truth"]]
        )
    Path("data/metadata.jsonl").write_text("\n".join(map(json.dumps, rows)))
    flags = ("--env.taskset.source", "data", "--env.taskset.split", "all")
    answer_half = make_oracle_model(
        SAMPLE_COUNT, "data", "all", transform=lambda boxes: boxes.select(slice(0, None, 2))
    )
    with serve_chat_completions(lambda request: f"</pre></script>{MARKUP} {answer_half(request)}") as url:
        evaluate_in_process(url, *flags, name="before", model=MARKUP)
    with serve_chat_completions(make_oracle_model(SAMPLE_COUNT, "data", "all")) as url:
        evaluate_in_process(url, *flags, name="after")
    shutil.rmtree("data")
    Path("outputs/before").rename(MARKUP)
    (comparison,) = write_report([Path(MARKUP), Path("outputs/after")], Path("report.html")).comparisons
    assert comparison.f1.low > 0 and len(comparison.f1_gains) == SAMPLE_COUNT
    return sum(len(row["ground_truth"]) // 2 for row in rows)


@pytest.fixture
def page():
    false_negative_count = write_report_with_markup()
    executable = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(
            executable_path=executable, args=["--disable-background-networking"]
        ).new_page()
        page.false_negative_count = false_negative_count
        unexpected_events = []
        page.on("dialog", unexpected_events.append)
        page.on("pageerror", unexpected_events.append)
        page.on("request", lambda request: request.url.endswith("report.html") or unexpected_events.append(request.url))
        page.goto(Path("report.html").resolve().as_uri())
        yield page
        assert unexpected_events == []


def test_markup_stays_text_and_every_box_is_drawn(page):
    assert page.locator("script").count() == 1 and page.locator("img[src=x]").count() == 0
    assert MARKUP in page.inner_text("#summary")
    assert all(MARKUP in page.locator(f"#gallery pre.{name}").first.text_content() for name in ("prompt", "reply"))
    assert page.locator("image[href^='data:image/jpeg']").count() == page.locator(".pair").count() == SAMPLE_COUNT
    assert page.locator("#gallery .false-negative path").count() == page.false_negative_count


def test_controls_filter_reverse_and_enlarge(page):
    page.select_option("[name=run]", "after")
    assert page.locator("#gallery figure:visible").count() == SAMPLE_COUNT
    page.select_option("[name=className]", index=1)
    assert page.locator("#gallery figure:visible").count() == SAMPLE_COUNT
    page.select_option("[name=errorType]", "unclean")
    assert page.locator("#gallery figure:visible").count() == 0
    gains = page.locator(".pair h3").all_inner_texts()
    page.click("button.reverse")
    assert page.locator(".pair h3").all_inner_texts() == sorted(gains) == gains[::-1]
    thumbnail = page.locator(".pair svg").first
    thumbnail.click()
    assert page.locator("#enlarged svg").bounding_box()["width"] > 1.4 * thumbnail.bounding_box()["width"]
    page.click("#enlarged")
    page.set_viewport_size({"width": 380, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_runs_on_different_samples_are_not_compared():
    with serve_chat_completions(lambda request: "[]") as url:
        evaluate_in_process(url, "-n", 2, name="a")
        evaluate_in_process(url, "-n", 2, "--env.taskset.categories", "door", name="b")
    assert write_report([Path("outputs/a"), Path("outputs/b")], Path("report.html")).comparisons == []
    with pytest.raises(InputError, match="Did you mean outputs/"):
        write_report([Path("outputs")], Path("other.html"))


def test_existing_report_is_not_overwritten():
    Path("report.html").write_text("mine")
    with pytest.raises(InputError, match="--overwrite"):
        create_report([Path("run")])
    assert Path("report.html").read_text() == "mine"


def test_demo_fails_if_its_requests_do(monkeypatch):
    monkeypatch.setattr("object_detection_vl.baseline.generate_reply", lambda request: 1 / 0)
    with pytest.raises(InputError, match="1 requests failed"):
        run_demo(count=1)
    assert "failed with" in Path("outputs/demo/report.html").read_text()

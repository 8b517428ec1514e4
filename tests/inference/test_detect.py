import csv
import json
from itertools import count
from pathlib import Path

import pypdfium2
import pytest
from aiohttp import web
from PIL import ExifTags, Image

import object_detection_vl as odvl
from object_detection_vl import InputError
from object_detection_vl.baseline import serve_chat_completions
from object_detection_vl.baseline.server import build_completion_response
from object_detection_vl.cli.detect import detect_objects
from object_detection_vl.config import PromptConfig
from object_detection_vl.core.images import Page, decode_data_url, read_header
from object_detection_vl.utils.files import lock_directory
from object_detection_vl.utils.manifest import write_manifest
from support.commands import run_command
from support.endpoints import build_responder, get_image_url, get_prompt_text
from support.sheets import answer_from_pixels, draw_sheet

REPLY = '[{"bbox_2d": [100, 200, 500, 900], "label": "Cat"}]'
FRACTION_REPLY = '[{"bbox_2d": [0.1, 0.2, 0.5, 0.9], "label": "cat"}]'
API_KEY = "sk-very-secret"


@pytest.fixture(autouse=True)
def photos(working_directory):
    Path("photos/more").mkdir(parents=True)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (1000, 2000), "red").save("photos/phone.JPG", exif=exif)
    Image.new("RGB", (300, 200), "green").save("photos/more/b.png")
    Image.new("RGB", (200, 200), "blue").save("photos/c.png")


def get_image_size(request):
    return decode_data_url(get_image_url(request)).size


def read_rows(file="detections/detections.jsonl"):
    return {row["file_name"]: row for row in map(json.loads, Path(file).read_text().splitlines())}


def read_counts():
    with Path("detections/counts.csv").open(encoding="utf-8-sig") as file:
        return list(csv.reader(file))[1:]


def run_detect(generate_reply, *middlewares, images="photos", **options):
    """Run the command in this process, and return the requests that reached `generate_reply`."""
    requests = []
    with serve_chat_completions(
        lambda request: requests.append(request) or generate_reply(request), *middlewares
    ) as url:
        detect_objects(Path(images), base_url=url, **{"model": "m", "categories": ["cat"]} | options)
    return requests


def test_boxes_are_in_pixels_of_the_upright_original_and_no_key_is_sent(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", API_KEY)
    seen = []
    record = build_responder(lambda body, headers: seen.append((headers["Authorization"], get_image_size(body))))
    with serve_chat_completions(lambda request: REPLY, record) as url:
        (result,) = odvl.detect("photos/phone.JPG", ["cat"], base_url=url, model="m")
    assert result.pixels == [{"bbox_2d": [200, 200, 1000, 900], "label": "Cat"}]
    assert seen == [("Bearer EMPTY", (640, 320))]


def test_failures_are_kept_out_of_the_dataset_and_only_they_are_retried():
    @web.middleware
    async def fail_two_images(request, handler):
        body = await request.json()
        if get_image_size(body) == (300, 200):
            return web.json_response({"error": f"bad key {request.headers['Authorization']}"}, status=401)
        return build_completion_response(body, "I cannot." if get_image_size(body) == (200, 200) else REPLY)

    with serve_chat_completions(None, fail_two_images) as url:
        flags = ("--categories", "cat", "--base-url", url, "-m", "m", "-o", "photos/out", "--format", "label-studio")
        process = run_command(
            "odvl", "detect", "photos", *flags, "--api-key-var", "KEY", env={"KEY": API_KEY}, ok=False
        )
    assert read_rows("photos/out/failures.jsonl")["c.png"]["reply"] == "I cannot."
    assert len(odvl.open_source("photos/out/label-studio-1-of-3")) == 1
    assert API_KEY not in process.stdout + process.stderr + Path("photos/out/failures.jsonl").read_text()

    assert len(run_detect(lambda request: "[]", output=Path("photos/out"), format="label-studio")) == 2
    labels = {Path(sample.id).stem: sample.boxes.to_records() for sample in odvl.open_source("photos/out/label-studio")}
    assert labels == {"b": [], "c": [], "phone": [{"bbox_2d": [100, 200, 500, 900], "label": "cat"}]}
    assert len(list(Path("photos/out/pictures").rglob("*.*g"))) == 3 and not read_rows("photos/out/failures.jsonl")


def test_truncated_reply_is_a_failure_and_is_retried_with_more_tokens():
    @web.middleware
    async def truncate(request, handler):
        body = await request.json()
        return build_completion_response(body, REPLY, "length" if body["max_completion_tokens"] < 100 else "stop")

    with pytest.raises(odvl.InputError, match="3 images"):
        run_detect(None, truncate, max_tokens=10)
    assert not read_rows() and {row["reply"] for row in read_rows("detections/failures.jsonl").values()} == {REPLY}
    run_detect(None, truncate, max_tokens=500)
    assert len(read_rows()) == 3


def test_changed_deleted_and_added_images_update_every_output():
    run_detect(lambda request: REPLY, format="coco")
    Path("photos/c.png").unlink()
    Image.new("RGB", (400, 100)).save("photos/more/b.png")
    Image.new("RGB", (50, 50)).save("photos/d.png")
    assert len(run_detect(lambda request: "[]", format="coco")) == 2
    lines = Path("detections/detections.jsonl").read_text().splitlines()
    assert len(lines) == 3 and {name: len(row["boxes"]) for name, row in read_rows().items()} == {
        "phone.JPG": 1,
        "more/b.png": 0,
        "d.png": 0,
    }
    assert not Path("detections/pictures/c.png.png").exists()
    assert [
        sum(len(sample.boxes) for sample in odvl.open_source(f"detections/{name}")) for name in ("coco", "coco-2")
    ] == [3, 1]


def test_corrupt_file_fails_alone():
    Path("photos/a.pdf").write_bytes(b"broken")
    Path("photos/z.png").write_bytes(b"broken")
    with serve_chat_completions(lambda request: REPLY) as url:
        results = odvl.detect("photos", "cat", base_url=url, model="m")
    assert {result.path.name for result in results if result.error} == {"a.pdf", "z.png"} and len(results) == 5


def test_locked_directory_is_not_written():
    with lock_directory(Path("detections")), pytest.raises(odvl.InputError, match="Another process"):
        run_detect(lambda request: REPLY)


def test_dialect_mismatch_leaves_no_boxes_and_the_named_dialect_works():
    reply = '[{"bbox_2d": [0.1, 0.2, 0.5, 0.9], "label": "cat"}]'
    with pytest.raises(odvl.InputError, match="--dialect fractions"):
        run_detect(lambda request: reply, format="coco")
    assert not read_rows() and not Path("detections/coco").exists()
    run_detect(lambda request: reply, prompt=PromptConfig(dialect="fractions"))
    assert read_rows()["c.png"]["boxes"][0]["bbox_2d"] == [20, 40, 100, 180]


def test_reasoning_endpoint_with_content_parts_works():
    @web.middleware
    async def respond(request, handler):
        body = await request.json()
        if "temperature" in body or "max_tokens" in body:
            return web.json_response({"error": {"message": "Unsupported value: 'temperature'"}}, status=400)
        return build_completion_response(body, [{"type": "text", "text": REPLY}])

    run_detect(None, respond, max_tokens=100)
    assert [len(row["boxes"]) for row in read_rows().values()] == [1, 1, 1]


@pytest.mark.parametrize(
    "response",
    [
        {"error": {"message": "overloaded"}},
        {"choices": [{"finish_reason": "content_filter", "message": {"content": "[]"}}]},
        [],
    ],
)
def test_error_inside_a_200_is_a_failure(response):
    @web.middleware
    async def respond(request, handler):
        return web.json_response(response)

    with serve_chat_completions(None, respond) as url:
        (result,) = odvl.detect("photos/c.png", "cat", base_url=url, model="m")
    assert result.boxes is None and result.error


def test_special_tokens_and_extra_fields_are_requested():
    extra_body = '{"chat_template_kwargs": {"enable_thinking": false}}'
    (request,) = run_detect(lambda request: "[]", images="photos/c.png", model="InternVL3", extra_body=extra_body)
    assert (request["skip_special_tokens"], request["chat_template_kwargs"]) == (False, {"enable_thinking": False})


def test_query_with_a_comma_stays_one_request():
    (request,) = run_detect(lambda request: REPLY, images="photos/c.png", categories=None, query="the small, grey cat")
    assert '"the small, grey cat"' in get_prompt_text(request)


def test_served_model_takes_its_settings_from_its_run():
    write_manifest(
        Path("run/model"),
        "model",
        {"categories": ["cat"], "image_size": 128, "prompt_template": "{categories}!", "max_tokens": 77},
    )
    (request,) = run_detect(lambda request: REPLY, images="photos/c.png", categories=None, run=Path("run"))
    assert (get_prompt_text(request), get_image_size(request), request["max_completion_tokens"]) == (
        "cat!",
        (128, 128),
        77,
    )


def test_pdf_pages_are_tiled_counted_and_annotated_at_full_resolution():
    sheets = [draw_sheet((2400, 1800)), draw_sheet((1500, 900))]
    sheets[0][0].save("=plans.pdf", save_all=True, append_images=[sheets[1][0]], resolution=150)
    run_detect(answer_from_pixels, images="=plans.pdf", categories=["window", "007"], tile_size=640)
    assert read_counts() == [
        ["'=plans.pdf", str(number), label, str(box_count)]
        for number, (_, boxes) in enumerate(sheets, 1)
        for label, box_count in (("window", len(boxes)), ("'007", 0))
    ]
    assert Image.open(next(Path("detections/pictures").glob("*page-1*"))).size == (2400, 1800)


@pytest.mark.parametrize("options", [{"query": "the squares"}, {"captions": True}])
def test_object_with_another_free_text_label_in_each_tile_counts_once(options):
    image, boxes = draw_sheet((500, 256), pitch=90)
    image.save("sheet.png")
    tile_numbers = count()

    def answer(request):
        return answer_from_pixels(request).replace("window", f"square {next(tile_numbers)}")

    run_detect(answer, images="sheet.png", categories=None, tile_size=256, **options)
    assert len(read_rows()["sheet.png"]["boxes"]) == len(boxes)


def test_command_for_one_file_keeps_the_counts_and_failures_of_the_others():
    with pytest.raises(odvl.InputError):
        run_detect(lambda request: "I cannot." if get_image_size(request) == (300, 200) else REPLY)
    run_detect(None, images="photos/c.png")
    assert {row[0] for row in read_counts()} == {"c.png", "phone.JPG"}
    assert read_rows("detections/failures.jsonl")["more/b.png"]["reply"] == "I cannot."


def test_dialect_mismatch_in_new_images_keeps_the_earlier_results():
    run_detect(lambda request: REPLY)
    Image.new("RGB", (50, 50)).save("photos/d.png")
    with pytest.raises(odvl.InputError, match="misread"):
        run_detect(lambda request: REPLY.replace("900", "1900"))
    assert len(read_rows()) == 3 and list(read_rows("detections/failures.jsonl")) == ["d.png"]


def test_dialect_mismatch_is_found_if_the_last_tile_is_empty():
    replies = iter([FRACTION_REPLY, "[]"])
    with pytest.raises(odvl.InputError, match="--dialect fractions"):
        run_detect(
            lambda request: f"```json\n{next(replies)}\n```", images="photos/more/b.png", tile_size=200, concurrency=1
        )


def test_dialect_mismatch_is_an_error_in_python():
    with serve_chat_completions(lambda request: FRACTION_REPLY) as url:
        (result,) = odvl.detect("photos/c.png", "cat", base_url=url, model="m")
    assert result.boxes is None and "fractions" in result.error


@pytest.mark.parametrize("name", ["scan.bmp", "scan.tif"])
def test_edit_in_the_middle_of_an_uncompressed_image_is_detected(name):
    image = Image.new("RGB", (300, 300), "white")
    image.save(name)
    assert [len(run_detect(lambda request: "[]", images=name)) for _ in range(2)] == [1, 0]
    image.paste("black", (140, 140, 160, 160))
    image.save(name)
    assert len(run_detect(lambda request: "[]", images=name)) == 1


def test_unsupported_image_fails_unless_it_has_a_converted_copy():
    Path("photos/IMG_1.HEIC").write_bytes(b"ftypheic")
    Path("photos/phone.HEIC").write_bytes(b"ftypheic")
    with pytest.raises(odvl.InputError):
        run_detect(lambda request: REPLY)
    assert list(read_rows("detections/failures.jsonl")) == ["IMG_1.HEIC"]


def test_short_key_that_equals_a_coordinate_leaves_the_box(monkeypatch):
    monkeypatch.setenv("KEY", "100")
    run_detect(lambda request: REPLY, images="photos/c.png", api_key_var="KEY")
    assert read_rows()["c.png"]["boxes"][0]["bbox_2d"] == [20, 40, 100, 180]


def test_vector_page_over_a_coarse_background_image_is_not_a_scan():
    Image.new("RGB", (20, 10), "ivory").save("background.pdf", resolution=5)
    with pypdfium2.PdfDocument("background.pdf") as document:
        page = document[0]
        rectangle = pypdfium2.raw.FPDFPageObj_CreateNewRect(10, 10, 50, 50)
        pypdfium2.raw.FPDFPath_SetDrawMode(rectangle, pypdfium2.raw.FPDF_FILLMODE_WINDING, 0)
        pypdfium2.raw.FPDFPage_InsertObject(page, rectangle)
        page.gen_content()
        document.save("drawing.pdf")
    sizes = [read_header(Page(Path(name), 1), name).size for name in ("background.pdf", "drawing.pdf")]
    assert sizes == [(20, 10), (600, 300)]


def test_no_prompt_lists_more_categories_than_in_training():
    categories = [f"class{index}x" for index in range(80)]
    write_manifest(Path("run/model"), "model", {"categories": categories})
    requests = run_detect(lambda request: REPLY, images="photos/c.png", categories=None, run=Path("run"))
    listed = [[name for name in categories if name in get_prompt_text(request)] for request in requests]
    assert sorted(listed) == [categories[:40], categories[40:]]


def test_other_request_fields_are_another_run():
    run_detect(lambda request: REPLY, images="photos/c.png")
    with pytest.raises(InputError, match=r"extra_body\.seed"):
        run_detect(lambda request: REPLY, images="photos/c.png", extra_body='{"seed": 1}')

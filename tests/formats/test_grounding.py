import pytest

from object_detection_vl import open_source
from object_detection_vl.formats.issues import IssueCode
from object_detection_vl.formats.requests import extract_query
from support.datasets import BOX, RECORDS, expect_issue, to_json, write_files

BOXES = [[10, 10, 20, 20], [30, 30, 40, 40]]


def write_conversations(*turns, **fields):
    rows = [
        {
            "messages": [{"role": "user", "content": request}, {"role": "assistant", "content": answer}],
            "images": ["a.png"],
        }
        for request, answer in turns
    ]
    write_files({"a.png": None, "a.jsonl": "\n".join(to_json(row | fields) for row in rows)})


@pytest.mark.parametrize(
    ("request_text", "expected"),
    [
        ("Where is the <|object_ref_start|>crate<|object_ref_end|>?", "the crate"),
        ("Please provide the bounding box coordinate of the region this sentence describes: <ref>a dog</ref>", "a dog"),
        ("Locate all the instances that matches the following description: car</c>bus.", "car, bus"),
        ("Detect all cars in the image and output their coordinates in JSON format.", "all cars in the image"),
        ("Find the cup. It is the red one. Output the bbox in pixels.", "the cup. It is the red one"),
        ('Locate every instance that belongs to the following categories: "cat, dog". Reply [] if none.', "cat, dog"),
        ("Detect the bounding box of the door", "the door"),
        ("the man in the picture on the wall", "the man in the picture on the wall"),
        ("Find the sign that says 10:30", "the sign that says 10:30"),
        ("finder window", "finder window"),
    ],
)
def test_request_is_reduced_to_its_referring_expression(request_text, expected):
    assert extract_query(request_text) == expected


@pytest.mark.parametrize(
    "answer",
    [
        "<ref-object><bbox> and <ref-object><bbox>",
        "<bbox> is a <ref-object>, and <bbox> is a <ref-object>.",
        '```json\n[{"bbox_2d": <bbox>, "label": "<ref-object>"},\n{"label": "<ref-object>", "bbox_2d": <bbox>}]\n```',
    ],
)
def test_swift_box_takes_its_own_label(answer):
    write_conversations(("<image>Find all.", answer), objects={"ref": ['6" pipe', "dog"], "bbox": BOXES})
    assert open_source("set")[0].boxes.labels == ('6" pipe', "dog")


@pytest.mark.parametrize(
    ("request_text", "answer", "is_negative"),
    [
        ("Find the dog.", "I don't see a dog here.", True),
        ("Where is the dog?", "The dog is not present.", True),
        ("找到图中的狗", "图中没有狗。", True),
        ("Where is the dog?", "On the sofa.", False),
        ("Is it raining?", "No.", False),
    ],
)
def test_sentence_that_denies_the_object_is_a_negative(request_text, answer, is_negative):
    write_conversations(("Find the window.", to_json(RECORDS)), (request_text, answer))
    assert [len(sample.boxes) for sample in open_source("set")] == ([1, 0] if is_negative else [1])


def test_swift_reference_without_a_box_is_a_negative():
    write_conversations(("Find <ref-object>.", "There is none."), objects={"ref": ["the dog"], "bbox": []})
    assert [(sample.query, len(sample.boxes)) for sample in open_source("set")] == [("the dog", 0)]


def test_paraphrases_are_one_sample():
    write_conversations(("Find the window.", to_json(RECORDS)), ("Where is the window?", to_json(RECORDS)))
    assert [sample.boxes.xyxy.tolist() for sample in open_source("set")] == [[BOX]]


def test_pixels_between_box_tags_need_box_format():
    write_conversations(("Find it.", "<ref>a</ref><box>[[120, 20, 180, 60]]</box>"))
    with expect_issue(IssueCode.AMBIGUOUS_BOX_FORMAT, "box_format"):
        open_source("set")
    assert open_source("set", box_format="xyxy")[0].boxes.xyxy.tolist() == [BOX]


def test_pixels_of_a_slightly_enlarged_image_are_not_thousandths():
    write_conversations(("Find it.", '[{"bbox_2d": [120, 20, 196, 112], "label": "a"}]'))
    with expect_issue(IssueCode.AMBIGUOUS_BOX_FORMAT, "resized"):
        open_source("set")

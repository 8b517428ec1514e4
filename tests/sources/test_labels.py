import pytest

from object_detection_vl import InputError, open_source
from object_detection_vl.formats.issues import IssueCode
from support.datasets import BOX, build_imagefolder_files, expect_issue, format_row, list_ids, to_json, write_files

CAPTIONS = ["a tall window, half open", "the red door on the left", "a cat asleep on a sill"]


def write_labels(*label_lists):
    names = [f"{index}.png" for index in range(len(label_lists))]
    rows = [format_row(name, build_records(labels)) for name, labels in zip(names, label_lists)]
    write_files(dict.fromkeys(names) | {"metadata.jsonl": "".join(rows)})


def build_records(labels):
    return [{"bbox_2d": BOX, "label": label} for label in labels]


def write_classes(text, indices=(0, 1)):
    write_files({"classes.txt": text, "a.png": None, "a.txt": "\n".join(f"{n} .5 .5 .2 .2" for n in indices)})


def test_one_character_classes_keep_case():
    write_classes("K\nk")
    assert open_source("set")[0].boxes.labels == ("K", "k")


def test_colliding_classes_require_rename():
    write_classes("Bb\nbB")
    with expect_issue(IssueCode.CLASS_COLLISION, "rename"):
        open_source("set")
    assert open_source("set", rename={"Bb": "white bishop"})[0].boxes.labels == ("white bishop", "bB")
    assert open_source("set", rename={"Bb": "bB"}).categories == ("bB",)


def test_undeclared_spellings_merge():
    write_labels(["Car"], ["car"])
    assert open_source("set").categories == ("Car",)


def test_invisible_characters_are_removed_from_labels():
    write_classes("bay\u00a0window\n\u200bdoor")
    assert open_source("set", categories="bay window,door")[0].boxes.labels == ("bay window", "door")


@pytest.mark.parametrize("indices", [(0, 1), (0, 2)])
def test_used_indices_settle_blank_line_in_classes(indices):
    write_classes("cat\n\ndog", indices)
    assert open_source("set")[0].boxes.labels == ("cat", "dog")


def test_prompt_has_at_most_max_categories_with_present_first():
    write_labels(["class 7", "Class_250"], [f"class {index}" for index in range(300)], [])
    few, many, empty = open_source("set")
    assert len(few.boxes) == 2
    assert (len(few.categories), len(empty.categories), len(many.boxes)) == (40, 40, 300)
    assert len(open_source("set", max_categories=40)[1].boxes) == 40


def test_rename_merges_before_categories_select():
    write_labels(["chair", "sofa", "lamp"])
    sample = open_source("set", rename={"Chair": "seat", "sofa": "seat"}, categories=["Seat"])[0]
    assert (sample.categories, sample.boxes.labels) == (("seat",), ("seat", "seat"))


@pytest.mark.parametrize("options", [{"categories": ["sofa"]}, {"rename": {"sofa": "seat"}}])
def test_unknown_label_is_refused(options):
    write_labels(["chair"])
    with pytest.raises(InputError, match="'sofa'"):
        open_source("set", **options)


def test_phrase_with_comma_is_one_category():
    write_labels(["window, arched", "door"])
    assert open_source("set", categories="window, arched")[0].categories == ("window, arched",)


def test_captions_are_detected_and_hidden_from_prompts():
    write_labels(*([caption] for caption in CAPTIONS))
    source = open_source("set")
    assert (source[0].has_captions, source[0].categories, source[0].boxes.labels) == (True, (), (CAPTIONS[0],))
    assert any("queries" in warning for warning in source.warnings)


def test_repeated_long_labels_are_categories():
    write_labels(CAPTIONS, CAPTIONS, CAPTIONS)
    assert not open_source("set")[0].has_captions


def test_queries_setting_overrides_caption_detection():
    write_labels(CAPTIONS)
    assert len(open_source("set", queries="categories")[0].categories) == 3
    write_labels(["cat"])
    assert open_source("set", queries="captions")[0].has_captions


@pytest.mark.parametrize(
    "columns",
    [
        {"query": "the left one"},
        {"prompt": "<image>\nthe left one"},
        {"prompt": [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "the left one"}]}]},
    ],
)
def test_query_column_becomes_query(columns):
    write_files({"a.png": None, "metadata.jsonl": format_row(records=[{"bbox_2d": BOX}], **columns)})
    sample = open_source("set")[0]
    assert (sample.query, len(sample.boxes)) == ("the left one", 1)


def test_queries_on_one_image_have_distinct_ids_and_one_split():
    names = [f"{index}.png" for index in range(15)]
    rows = "".join(format_row(name, query=query) for name in names for query in ("left", "right"))
    write_files(build_imagefolder_files(names) | {"metadata.jsonl": rows})
    assert len(set(list_ids())) == 30
    training, held_out = ({name.partition("#")[0] for name in list_ids(split=split)} for split in ("train", "eval"))
    assert training.isdisjoint(held_out)
    with expect_issue(IssueCode.AMBIGUOUS_QUERIES):
        open_source("set", queries="categories")


def test_categories_skip_queries_about_other_objects():
    rows = [format_row(records=build_records([label]), query=f"the {label}") for label in ("door", "window")]
    write_files({"a.png": None, "metadata.jsonl": "".join(rows)})
    assert [sample.query for sample in open_source("set", categories="window")] == ["the window"]


def test_swift_placeholders_fill_each_turn():
    texts = ["<image>Find <ref-object>.", "<bbox><bbox>", "Describe <bbox>.", "A door.", "Find <ref-object>.", "<bbox>"]
    messages = [{"role": role, "content": text} for role, text in zip(["user", "assistant"] * 3, texts)]
    objects = {"ref": ["cats, asleep", "the dog"], "bbox": [[n, 0, 50, 50] for n in (0, 10, 20, 30)]}
    write_files({"a.png": None, "a.jsonl": to_json({"messages": messages, "images": ["a.png"], "objects": objects})})
    cats, dog = open_source("set")
    assert (cats.query, cats.boxes.labels) == ("cats, asleep", ("cats, asleep",) * 2)
    assert (dog.query, dog.boxes.xyxy.tolist()) == ("the dog", [[150, 0, 250, 500]])


@pytest.mark.parametrize(("class_count", "use_count"), [(4, 1), (24, 5)])
def test_long_class_names_are_not_captions(class_count, use_count):
    write_labels(*[[f"speed limit {index} sign" for index in range(class_count)]] * use_count)
    assert len(open_source("set")[0].categories) == class_count


def test_many_unrepeated_phrases_without_articles_need_the_queries_setting():
    write_labels([f"speed limit {index} sign" for index in range(24)])
    with expect_issue(IssueCode.AMBIGUOUS_QUERIES, "Set queries"):
        open_source("set")

import numpy as np
import pytest
from PIL import Image, ImageDraw

from object_detection_vl import Boxes, InputError, score
from object_detection_vl.core.box_ops import compute_iou, normalize_coordinates
from object_detection_vl.core.images import Page, list_pages, read_header, read_image
from object_detection_vl.core.tiling import compute_tile_windows, crop_tile_boxes, merge_tile_boxes
from object_detection_vl.dialects import ParseResult
from support.reference import jitter_boxes
from support.sheets import find_dark_boxes, get_visible_boxes, sample_sheet


def test_windows_cover_the_image_and_overlap():
    for width, height, tile_size in np.random.default_rng(0).integers(32, 900, (100, 3)).tolist():
        windows = np.array(compute_tile_windows((width, height), tile_size))
        assert windows.min(axis=0)[:2].tolist() == [0, 0] and windows.max(axis=0)[2:].tolist() == [width, height]
        assert (windows[:, 2:] - windows[:, :2]).max() <= tile_size
        assert (np.diff(np.unique(windows[:, 0])) <= 0.8 * tile_size + 1).all()


@pytest.mark.parametrize("include_fragments", [True, False])
@pytest.mark.parametrize("seed", range(25))
def test_correct_tiles_merge_into_the_correct_sheet(seed, include_fragments):
    """A correct model may or may not report the cut objects that its tile's ground truth marks as ignore regions."""
    rng = np.random.default_rng(seed)
    size, boxes = sample_sheet(rng)
    windows = compute_tile_windows(size, int(rng.integers(300, 700)))
    tiles = [get_visible_boxes(boxes, size, windows, index, include_fragments) for index in range(len(windows))]
    merged = merge_tile_boxes(tiles, windows, size)
    assert len(merged) == len(boxes)
    assert compute_iou(boxes.xyxy, merged.xyxy).max(axis=1).min() > 0.9


def test_merging_tolerates_localization_noise():
    scores = []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        size, boxes = sample_sheet(rng)
        windows = compute_tile_windows(size, 500)
        tiles = [
            jitter_boxes(rng, get_visible_boxes(boxes, size, windows, index), 0.03) for index in range(len(windows))
        ]
        scores.append(score(ParseResult(merge_tile_boxes(tiles, windows, size)), boxes).counts.f1)
    assert np.mean(scores) > 0.97


def test_cut_object_is_neither_a_false_negative_nor_a_false_positive():
    boxes = Boxes.from_xyxy(
        normalize_coordinates([[100, 100, 160, 160], [460, 100, 520, 160]], (1000, 500)), ["a", "a"]
    )
    windows = compute_tile_windows((1000, 500), 500)
    ground_truth = crop_tile_boxes(boxes, (1000, 500), windows, 0)
    for include_fragments in (True, False):
        predictions = get_visible_boxes(boxes, (1000, 500), windows, 0, include_fragments)
        assert score(ParseResult(predictions), ground_truth).total == pytest.approx(1)


@pytest.mark.parametrize("suffix", [".pdf", ".tif"])
def test_each_page_is_read_at_its_own_resolution(suffix, tmp_path):
    pages = [Image.new("RGB", (1501, 903), "red"), Image.new("RGB", (400, 700), "blue")]
    path = tmp_path / f"pages{suffix}"
    pages[0].save(path, save_all=True, append_images=pages[1:], resolution=200)
    assert list_pages(path) == [Page(path, 1), Page(path, 2)]
    for page, expected in zip(list_pages(path), pages):
        image = read_image(page, "page")
        assert image.size == read_header(page, "page").size == expected.size
        np.testing.assert_allclose(image.getpixel((50, 50)), expected.getpixel((50, 50)), atol=4)


def test_multi_page_tiff_is_not_read_as_its_first_page(tmp_path):
    Image.new("L", (9, 9)).save(tmp_path / "a.tif", save_all=True, append_images=[Image.new("L", (9, 9))])
    with pytest.raises(InputError, match="#page=1"):
        read_image(tmp_path / "a.tif", "a.tif")


def test_page_over_the_pixel_limit_is_rejected(tmp_path):
    import pypdfium2

    document = pypdfium2.PdfDocument.new()
    document.new_page(14_000, 14_000)
    document.save(tmp_path / "large.pdf")
    with pytest.raises(InputError, match="150,000,000 pixels"):
        read_image(Page(tmp_path / "large.pdf", 1), "large.pdf")


def merge_drawn_lines(lines, size=(1600, 1600)):
    image = Image.new("L", size, "white")
    for line in lines:
        ImageDraw.Draw(image).line(line, "black", 20, joint="curve")
    windows = compute_tile_windows(size, 640)
    tiles = [find_dark_boxes(image.crop(window), min_side=1) for window in windows]
    merged = merge_tile_boxes([Boxes.from_xyxy(xyxy, ["pipe"] * len(xyxy)) for xyxy in tiles], windows, size)
    return merged.xyxy, find_dark_boxes(image)


def test_straight_object_at_any_angle_is_counted_once():
    for line in np.random.default_rng(0).integers(20, 1580, (150, 4)).tolist():
        merged, expected = merge_drawn_lines([line])
        assert len(merged) == 1, line
        assert compute_iou(merged, expected)[0, 0] > 0.7, line


@pytest.mark.parametrize(
    "lines",
    [
        [[100, 60, 1000, 300], [100, 160, 1000, 400]],
        [[100, 400, 1000, 160], [100, 300, 1000, 60]],
        [[100, 40, 100, 220, 900, 220, 900, 440]],
    ],
    ids=["parallel", "parallel upward", "bent"],
)
def test_fragments_join_their_own_object(lines):
    merged, expected = merge_drawn_lines(lines)
    np.testing.assert_allclose(sorted(merged.tolist()), sorted(expected.tolist()), atol=1)

"""Render the generator's images in docs/images. Run it whenever `facades.VERSION` changes."""

from pathlib import Path

from PIL import Image

from object_detection_vl import open_source
from object_detection_vl.core.visualization import draw_boxes
from object_detection_vl.facades import CATEGORIES

OUTPUT_DIRECTORY = Path(__file__).parents[1] / "docs/images"
GALLERY_WIDTH = 1400
GAP = 6


def render_sample(style: str, index: int, camera: str = "mixed", *, with_boxes: bool = False) -> Image.Image:
    sample = open_source(style=style, camera=camera, categories=CATEGORIES)[index]
    return draw_boxes(sample.image, sample.boxes) if with_boxes else sample.image


def save_gallery(file_name: str, *rows: list[Image.Image]) -> None:
    """Scale each row of images to `GALLERY_WIDTH`, and save the rows as one JPEG."""
    heights = [
        round((GALLERY_WIDTH - GAP * (len(row) - 1)) / sum(image.width / image.height for image in row)) for row in rows
    ]
    gallery = Image.new("RGB", (GALLERY_WIDTH, sum(heights) + GAP * (len(rows) - 1)), "white")
    top = 0
    for row, height in zip(rows, heights):
        left = 0
        for image in row:
            width = round(image.width * height / image.height)
            gallery.paste(image.resize((width, height), Image.Resampling.LANCZOS), (left, top))
            left += width + GAP
        top += height + GAP
    gallery.save(OUTPUT_DIRECTORY / file_name, quality=85)


def main() -> None:
    labeled_samples = [("line", 5, "mixed"), ("flat", 10, "mixed"), ("photo", 7, "street")]
    save_gallery("facades.jpg", [render_sample(*sample, with_boxes=True) for sample in labeled_samples])
    rectified_row = [render_sample("photo", index) for index in (0, 14, 10, 3)]
    street_row = [render_sample("photo", index, "street") for index in (2, 5, 9, 11)]
    save_gallery("photographs.jpg", rectified_row, street_row)


if __name__ == "__main__":
    main()

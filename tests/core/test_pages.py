import zlib
from pathlib import Path

import numpy as np
import pypdfium2
import pytest
from PIL import Image

from object_detection_vl import InputError
from object_detection_vl.core.images import Page, list_pages, read_header, read_image

FONT = "/Font << /F << /Type /Font /Subtype /Type1 /BaseFont /Helvetica >> >>"
TEXT = "BT /F 12 Tf {} Tr 10 10 Td (Room) Tj ET"


def format_stream(entries, data):
    return f"<< {entries} /Length {len(data)} >>\nstream\n".encode() + data + b"\nendstream"


def write_page(content="", image_sides=(), page_entries="", catalog_entries=""):
    """Write a page of 2 by 2 inches that starts with a full-page image for each of `image_sides`."""
    names = " ".join(f"/I{index} {index + 5} 0 R" for index in range(len(image_sides)))
    layers = "".join(f"q 144 0 0 144 0 0 cm /I{index} Do Q " for index in range(len(image_sides)))
    image_entries = "/Subtype /Image /Filter /FlateDecode /ColorSpace /DeviceGray /BitsPerComponent 8"
    objects = [
        f"<< /Type /Catalog /Pages 2 0 R {catalog_entries} >>".encode(),
        b"<< /Type /Pages /Kids [3 0 R] /Count 1 >>",
        f"<< /Type /Page /Parent 2 0 R /MediaBox [0 0 144 144] /Contents 4 0 R {page_entries} "
        f"/Resources << {FONT} /XObject << {names} >> >> >>".encode(),
        format_stream("", (layers + content).encode()),
        *(
            format_stream(f"{image_entries} /Width {side} /Height {side}", zlib.compress(b"\xf0" * side**2))
            for side in image_sides
        ),
    ]
    body = b"".join(b"%d 0 obj\n%s\nendobj\n" % item for item in enumerate(objects, 1))
    Path("a.pdf").write_bytes(b"%PDF-1.7\n" + body + b"trailer\n<< /Root 1 0 R >>\n%%EOF\n")
    return Page(Path("a.pdf"), 1)


@pytest.mark.parametrize(
    ("image_sides", "content", "expected_dpi"),
    [
        ([200], "", 100),
        ([200], TEXT.format(3), 100),
        ([200], TEXT.format(0), 150),
        ([4], TEXT.format(0), 150),
        ([150, 800], "", 400),
        ([150, 150], "", 300),
    ],
    ids=["scan", "scan with OCR", "background", "tint", "layers", "layer with a mask"],
)
def test_page_has_the_resolution_of_its_finest_content(image_sides, content, expected_dpi):
    page = write_page(content, image_sides)
    assert read_header(page, "a").size == read_image(page, "a").size
    assert read_header(page, "a").size[0] == pytest.approx(2 * expected_dpi, abs=1)


def test_form_field_is_drawn():
    field = "<< /Type /Annot /Subtype /Widget /FT /Tx /F 4 /T (a) /V (ROOM) /DA (/F 24 Tf 0 g) /Rect [9 9 130 50] >>"
    page = write_page("", (), f"/Annots [{field}]", f"/AcroForm << /Fields [] /DR << {FONT} >> >>")
    assert (np.asarray(read_image(page, "a").convert("L")) < 128).sum() > 500


def test_first_page_of_a_pdf_over_the_page_limit_is_refused():
    document = pypdfium2.PdfDocument.new()
    for _ in range(10_001):
        document.new_page(9, 9).close()
    document.save("a.pdf")
    for read in (list_pages, lambda path: read_image(Page(path, 1), "a.pdf")):
        with pytest.raises(InputError, match="10,000 pages"):
            read(Path("a.pdf"))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("compression", [None, "tiff_lzw"])
def test_truncated_tiff_gives_every_page_or_an_input_error(compression):
    pages = [Image.new("L", (8, 8), 50 * number) for number in range(3)]
    pages[0].save("a.tif", save_all=True, append_images=pages[1:], compression=compression)
    data = Path("a.tif").read_bytes()
    for length in range(len(data)):
        Path("b.tif").write_bytes(data[:length])
        try:
            files = list_pages(Path("b.tif"))
        except InputError:
            with pytest.raises(InputError):
                read_image(Page(Path("b.tif"), 1), "b.tif")
            continue
        try:
            images = [read_image(file, "b.tif") for file in files]
        except InputError:
            continue
        assert len(images) == 3, length


@pytest.mark.parametrize(
    ("low", "high", "dtype"),
    [
        (100, 4000, np.uint16),
        (29_300, 31_000, np.uint16),
        (-900, 2000, np.int32),
        (18.5, 36.5, np.float32),
        (293, 310, np.float32),
        (-0.002, 0.004, np.float32),
        (0, 1, np.float32),
    ],
)
def test_sensor_values_span_the_gray_levels(low, high, dtype):
    values = np.tile(np.linspace(low, high, 100), (100, 1)).astype(dtype)
    values[0, :2] = np.nan if dtype == np.float32 else 65535
    Image.fromarray(values).save("a.tif")
    row = np.asarray(read_image(Path("a.tif"), "a.tif"))[50, :, 0]
    np.testing.assert_allclose(row, np.linspace(0, 255, 100), atol=2)


def test_16_bit_image_that_uses_its_range_keeps_its_levels():
    values = np.tile(np.arange(9000, 60_000, 500, dtype=np.uint16), (9, 1))
    Image.fromarray(values).save("a.png")
    np.testing.assert_array_equal(np.asarray(read_image(Path("a.png"), "a.png"))[..., 0], values >> 8)


def test_12_bit_color_is_not_black():
    def format_chunk(kind, data):
        return len(data).to_bytes(4) + kind + data + zlib.crc32(kind + data).to_bytes(4)

    header = (2).to_bytes(4) + (1).to_bytes(4) + bytes([16, 2, 0, 0, 0])
    row = b"\0" + np.array([0, 0, 0, 4095, 4095, 4095], ">u2").tobytes()
    chunks = format_chunk(b"IHDR", header) + format_chunk(b"IDAT", zlib.compress(row)) + format_chunk(b"IEND", b"")
    assert read_image(b"\x89PNG\r\n\x1a\n" + chunks, "a.png").getpixel((1, 0)) == (255, 255, 255)

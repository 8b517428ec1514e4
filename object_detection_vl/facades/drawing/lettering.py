"""Text from cached glyphs of Pillow's bundled font, which is faster than laying out each string with FreeType."""

import math
from functools import cache, lru_cache
from typing import NamedTuple

from PIL import Image, ImageDraw, ImageFont

_MIN_GLYPH_SIZE = 32
_LINE_HEIGHT = 1.25
_ITALIC_SHEAR = 0.25


class Typeface(NamedTuple):
    """A variant of the bundled font. `stretch` is a factor on the width of its glyphs."""

    is_bold: bool = False
    is_italic: bool = False
    stretch: float = 1.0


@cache
def load_font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    """Return Pillow's bundled font at `size` pixels."""
    return ImageFont.load_default(max(4, size))


def render_text(text: str, font_size: float, typeface: Typeface) -> Image.Image:
    """Return the coverage of one line of `text`, in mode L, at `font_size` pixels."""
    glyph_size = max(_MIN_GLYPH_SIZE, 2 ** math.ceil(math.log2(font_size / 1.5)))
    line = _render_line(text, glyph_size, is_bold=typeface.is_bold, is_italic=typeface.is_italic)
    scale = font_size / glyph_size
    size = (max(1, round(line.width * scale * typeface.stretch)), max(1, round(line.height * scale)))
    return line.resize(size, Image.Resampling.BILINEAR)


@lru_cache(maxsize=256)
def _render_line(text: str, glyph_size: int, *, is_bold: bool, is_italic: bool) -> Image.Image:
    glyphs = [_render_glyph(character, glyph_size, is_bold=is_bold) for character in text]
    height = glyphs[0].height
    shear_width = round(height * _ITALIC_SHEAR) if is_italic else 0
    line = Image.new("L", (sum(glyph.width for glyph in glyphs) + shear_width, height))
    left = 0
    for glyph in glyphs:
        line.paste(glyph, (left, 0))
        left += glyph.width
    if is_italic:
        return line.transform(line.size, Image.Transform.AFFINE, (1, _ITALIC_SHEAR, -shear_width, 0, 1, 0))
    return line


@lru_cache(maxsize=512)
def _render_glyph(character: str, glyph_size: int, *, is_bold: bool) -> Image.Image:
    font = load_font(glyph_size)
    stroke_width = glyph_size // _MIN_GLYPH_SIZE if is_bold else 0
    glyph = Image.new("L", (math.ceil(font.getlength(character)) + 2 * stroke_width, round(glyph_size * _LINE_HEIGHT)))
    ImageDraw.Draw(glyph).text((stroke_width, 0), character, 255, font, stroke_width=stroke_width)
    return glyph

"""A copy of matplotlib's font with only the usual letters.

A PDF holds a subset of its font, and cutting that from all 6,000 glyphs takes longer than drawing the figure.
"""

import io
import zlib
from functools import cache

import matplotlib as mpl
from matplotlib import font_manager

from npopt.store.machine_cache import cached_file

WHOLE, TRIMMED = "DejaVu Sans", "DejaVu Sans trimmed"
# ASCII, and the signs that npopt's own labels use.
CHARACTERS = "".join(map(chr, range(32, 127))) + "±·×Δη∂−–…₀₁₂₃₄₅₆₇₈₉"


def _trimmed() -> bytes:
    from fontTools import subset

    options = subset.Options(glyph_names=True, legacy_kern=True, notdef_outline=True)
    options.drop_tables += ["FFTM", "MATH"]
    font, cutter = subset.load_font(font_manager.findfont(WHOLE), options), subset.Subsetter(options)
    cutter.populate(text=CHARACTERS)
    cutter.subset(font)
    font.save(content := io.BytesIO())
    return content.getvalue()


@cache
def families() -> list[str]:
    """For `font.family`. Any other letter comes from the whole font, and a browser may have neither."""
    if path := cached_file(f"font-{mpl.__version__}-{zlib.crc32(CHARACTERS.encode()):08x}.ttf", _trimmed):
        font_manager.fontManager.ttflist.append(font_manager.FontEntry(str(path), name=TRIMMED, size="scalable"))
    return [TRIMMED] * bool(path) + ["sans-serif"]

r"""Taking HTML and LaTeX out of a text, so that `CO<sub>2</sub>`, `CO$_2$` and `CO2` are one word.

Only what is surely markup goes. `a < b`, `List<String>`, `$5 to $9` and `C:\Users` keep their words.
"""

import html
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_selection.text import latex
from hf_selection.text.arrays import buffers, from_buffers
from hf_selection.text.compiled import compiled

# An inline tag may stand inside a word. Any other tag parts words.
_INLINE = "a|b|i|u|s|em|strong|sub|sup|inf|sc|scp|tt|span|font|small|mark|code|italic|bold|underline|mml:\\w+"
_BLOCK = (
    "p|br|hr|div|ul|ol|li|dl|dt|dd|h[1-6]|table|thead|tbody|tr|td|th|img|pre|blockquote|html|head|body|section|sec"
    "|title|formula|inline-formula|tex-math"
)
_ATTRIBUTES = r"""(?:\s+[\w:-]+\s*=\s*(?:"[^"<>]*"|'[^'<>]*'|[^\s"'<>]+))*\s*/?"""
_INLINE_TAG = re.compile(rf"(?i)</?(?:jats:)?(?:{_INLINE}){_ATTRIBUTES}>")
_BLOCK_TAG = re.compile(rf"(?i)</?(?:jats:[\w-]+|{_BLOCK}){_ATTRIBUTES}>")
# `html.unescape` alone would also read the "&copy" of a query string, which has no semicolon.
_ENTITY = re.compile(r"&(?:amp;)*#?\w{1,32};")

_HTML, _LATEX = 1, 2
_LESS_THAN, _AMPERSAND, _BACKSLASH, _DOLLAR, _SPACE = b"<&\\$ "


def without_markup(text: pa.Array) -> pa.Array:
    """The rows of a large-string array without HTML tags, entities and LaTeX commands."""
    kinds = np.zeros(len(text), np.uint8)
    _find_markup(*buffers(text), kinds)
    has_html = (kinds & _HTML) > 0
    has_latex = (kinds & _LATEX) > 0
    if has_html.any():
        text = _without_html(text, has_html)
    if has_latex.any():
        text = from_buffers(*latex.strip(*buffers(text), has_latex))
    return text


def _without_html(text: pa.Array, rows: np.ndarray) -> pa.Array:
    before = text.take(np.flatnonzero(rows)).to_pylist()
    untagged = (_BLOCK_TAG.sub(" ", _INLINE_TAG.sub("", row)) for row in before)
    after = [_ENTITY.sub(_character, row) for row in untagged]
    if after == before:
        return text
    return pc.replace_with_mask(text, pa.array(rows), pa.array(after, pa.large_string()))


def _character(entity: re.Match[str]) -> str:
    """What an entity stands for, also when it was escaped twice, as in "&amp;lt;"."""
    return html.unescape(re.sub("^&(?:amp;)+(?=.)", "&", entity[0]))


@compiled
def _find_markup(data: np.ndarray, offsets: np.ndarray, kinds: np.ndarray) -> None:
    """Mark the rows that may hold HTML or LaTeX. The loop has no branch, so that it is vectorised."""
    for row in range(len(kinds)):
        line = data[offsets[row] : offsets[row + 1]]
        maybe_html = False
        maybe_latex = False
        for at in range(len(line) - 1):
            byte = line[at]
            maybe_html |= ((byte == _LESS_THAN) | (byte == _AMPERSAND)) & (line[at + 1] != _SPACE)
            maybe_latex |= (byte == _BACKSLASH) | (byte == _DOLLAR)
        kinds[row] = maybe_html * _HTML + maybe_latex * _LATEX

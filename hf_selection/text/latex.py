r"""Rewriting LaTeX as the text that it prints. It is compiled, as one scientific abstract in six holds some.

A backslash begins a command in `$...$`, before a brace, or just inside one: `$\alpha$`, `\emph{a}`, `{\em a}`.
Elsewhere, as in a Windows path, it stays what it was: something between words.
"""

import numpy as np
from numba import njit

from hf_selection.text.compiled import compiled

_BACKSLASH, _DOLLAR, _OPEN, _CLOSE, _UNDERSCORE, _CARET, _SPACE, _LOWER_I = b"\\${}_^ i"
_IS_SYNTAX = np.isin(np.arange(256), list(b"\\${}_^"))
_LONGEST_FORMULA = 400  # bytes. The bound keeps the time linear in a text with many lone dollar signs.

# The combining mark of each accent command. All are two bytes long in UTF-8.
_ACCENTS = dict(zip("`'^~=u.\"rHvck", "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327\u0328"))
_MARKS = np.array([list(_ACCENTS.get(chr(byte), "\0\0").encode()) for byte in range(256)], np.uint8)
# The commands that are a letter, such as \o and \ss, by their first character. These are two bytes long too.
_SPECIAL_LETTERS = {"o": "ø", "O": "Ø", "l": "ł", "L": "Ł", "ss": "ß", "ae": "æ", "AE": "Æ", "aa": "å", "oe": "œ"}
_LETTERS = np.array(
    [[*name.ljust(2).encode(), *letter.encode()] for name, letter in _SPECIAL_LETTERS.items()], np.uint8
)
# How the names of commands such as \cite and \footnote begin, whose argument is no part of the word before.
_NOTES = np.array([list(start) for start in (b"cit", b"foo", b"ref", b"url", b"hre", b"lab")], np.uint8)


@njit(inline="always")
def _is_letter(byte: int) -> bool:
    return 97 <= byte | 32 <= 122


@njit(inline="always")
def _peek(line: np.ndarray, at: int) -> int:
    return line[at] if 0 <= at < len(line) else _SPACE


@compiled
def _formula_end(line: np.ndarray, start: int) -> int:
    """The dollar sign that closes the one at `start`, or -1. By Pandoc's rule, prices are no formula."""
    if _peek(line, start + 1) == _SPACE:
        return -1
    for at in range(start + 1, min(len(line), start + _LONGEST_FORMULA)):
        if line[at] == _DOLLAR:
            before_digit = 48 <= _peek(line, at + 1) <= 57
            is_price = before_digit and 48 <= line[start + 1] <= 57
            return -1 if line[at - 1] == _SPACE or is_price else at
    return -1


@compiled
def _accent(line: np.ndarray, at: int, out: np.ndarray, size: int) -> int:
    r"""Write the three bytes of an accented letter, such as `\"o` or `\'{\i}`. Returns where it ends, or -1."""
    command = _peek(line, at + 1)
    braced = _peek(line, at + 2) == _OPEN
    if not _MARKS[command, 0] or (_is_letter(command) and not braced):
        return -1
    letter = at + 2 + braced
    if _peek(line, letter) == _BACKSLASH and _peek(line, letter + 1) == _LOWER_I:  # the i without a dot
        letter += 1
    if not _is_letter(_peek(line, letter)) or (braced and _peek(line, letter + 1) != _CLOSE):
        return -1
    # Without braces only a vowel or n takes an accent, so that an escaped quote, as in don\'t, is none.
    if not braced and _peek(line, at - 1) != _OPEN and line[letter] | 32 not in (97, 101, 105, 110, 111, 117):
        return -1
    out[size] = line[letter]
    out[size + 1 : size + 3] = _MARKS[command]
    return letter + 1 + braced


@compiled
def _special_letter(name: np.ndarray, out: np.ndarray, size: int) -> int:
    r"""Write the letter that a command such as `\ss` is, if it is one. Returns the number of bytes written."""
    for entry in _LETTERS:
        if len(name) <= 2 and name[0] == entry[0] and _peek(name, 1) == entry[1]:
            out[size : size + 2] = entry[2:]
            return 2
    return 0


@compiled
def _is_note(name: np.ndarray) -> bool:
    for start in _NOTES:  # noqa: SIM110, as numba has no generators
        if len(name) >= len(start) and (name[: len(start)] == start).all():
            return True
    return False


@njit(inline="always")
def _copy_plain(line: np.ndarray, out: np.ndarray) -> int:
    """Copy up to the first byte that means something in LaTeX. Returns the number of bytes copied."""
    for at in range(len(line)):
        if _IS_SYNTAX[line[at]]:
            return at
        out[at] = line[at]
    return len(line)


@njit(inline="always")
def _is_inside_a_name(line: np.ndarray, at: int) -> bool:
    """Whether the subscript or superscript at `at` belongs to a name, as in `CO$_2$`, `$CO_2$` and `$H_2O$`.

    That of a lone symbol, as in `$L_0$`, stays apart, as it does where a text has `L_0` without dollar signs.
    """
    begins_formula = _peek(line, at - 1) == _DOLLAR
    follows_word = _is_letter(_peek(line, at - 1)) and 65 <= _peek(line, at - 2) <= 90
    precedes_element = 48 <= _peek(line, at + 1) <= 57 and 65 <= _peek(line, at + 2) <= 90
    return begins_formula or follows_word or precedes_element or _peek(line, at - 1) == _CLOSE


@compiled
def _strip_line(line: np.ndarray, out: np.ndarray, size: int) -> int:
    """Append the line's text to `out[:size]`, and return the new size. The text is never longer than the line."""
    at = 0
    formula_end = -1
    while at < len(line):
        plain = _copy_plain(line[at:], out[size:])
        at += plain
        size += plain
        if at == len(line):
            break
        byte = line[at]
        in_formula = at <= formula_end
        if byte == _BACKSLASH:
            accent_end = _accent(line, at, out, size)
            if accent_end >= 0:
                at = accent_end
                size += 3
                continue
            name_end = at + 1
            while _is_letter(_peek(line, name_end)):
                name_end += 1
            takes_argument = _peek(line, name_end) == _OPEN
            if name_end > at + 1 and (in_formula or takes_argument or _peek(line, at - 1) == _OPEN):
                written = _special_letter(line[at + 1 : name_end], out, size)
                # A style may begin within a word. A symbol such as \times, or a note, parts its neighbours.
                if not written and (not takes_argument or _is_note(line[at + 1 : name_end])):
                    out[size] = _SPACE
                    written = 1
                at = name_end
                size += written
                continue
        elif byte == _DOLLAR and not in_formula and _peek(line, at - 1) != _BACKSLASH:
            formula_end = _formula_end(line, at)
            in_formula = formula_end >= 0
        between_arguments = byte == _CLOSE and _peek(line, at + 1) == _OPEN
        joins = in_formula and byte in (_UNDERSCORE, _CARET) and _is_inside_a_name(line, at)
        is_syntax = byte in (_OPEN, _CLOSE) or (in_formula and byte == _DOLLAR) or joins
        if between_arguments or not is_syntax:
            out[size] = byte
            size += 1
        at += 1
    return size


@compiled
def strip(data: np.ndarray, offsets: np.ndarray, has_latex: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The bytes and offsets of the rows, with those marked in `has_latex` rewritten."""
    out = np.empty(offsets[-1] - offsets[0], np.uint8)
    new_offsets = np.zeros(len(offsets), np.int64)
    size = 0
    for row in range(len(has_latex)):
        line = data[offsets[row] : offsets[row + 1]]
        if has_latex[row]:
            size = _strip_line(line, out, size)
        else:
            copy = out[size : size + len(line)]
            for at in range(len(line)):  # numba's own assignment of slices is several times slower
                copy[at] = line[at]
            size += len(line)
        new_offsets[row + 1] = size
    return out[:size], new_offsets

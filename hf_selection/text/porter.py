"""Porter's stemmer with NLTK's extensions, which is what rouge-score uses, compiled.

NLTK's own takes longer to import than a hundred thousand rows take to score, and then ten microseconds a word.
Snowball's "porter" is fast, but stems some words differently. The tests compare this one with NLTK's.
"""

import numpy as np
from numba import njit

from hf_selection.text.compiled import compiled

_WIDTH = 8
_A, _E, _I, _O, _U, _Y, _L, _S, _T, _W, _X, _Z = b"aeiouylstwxz"


def _rules(text: str) -> np.ndarray:
    """Rows of (suffix, replacement) from "suffix>replacement" pairs. Each is its length followed by its bytes."""
    pairs = [rule.encode().partition(b">")[::2] for rule in text.split()]
    return np.array([[[len(part), *part.ljust(_WIDTH)] for part in pair] for pair in pairs], np.int64)


_IRREGULAR = _rules(
    "skies>sky dying>die lying>lie tying>tie news>news innings>inning inning>inning outings>outing outing>outing "
    "cannings>canning canning>canning howe>howe proceed>proceed exceed>exceed succeed>succeed"
)
_PLURALS = _rules("sses>ss ies>i ss>ss s")
_TENSES = _rules("ied>i eed>ee ed ing")
_LOST_E = _rules("at bl iz")
_DOUBLE_SUFFIXES = _rules(
    "alli>al logi>log ational>ate tional>tion enci>ence anci>ance izer>ize bli>ble entli>ent eli>e ousli>ous "
    "ization>ize ation>ate ator>ate alism>al iveness>ive fulness>ful ousness>ous aliti>al iviti>ive biliti>ble "
    "fulli>ful"
)
_SUFFIXES = _rules("icate>ic ative alize>al iciti>ic ical>ic ful ness")
_LAST_SUFFIXES = _rules("ion al ance ence er ic able ible ant ement ment ent ou ism ate iti ous ive ize")


@njit(inline="always")
def _is_vowel(letter: int, after_consonant: bool) -> bool:
    plain = (letter == _A) | (letter == _E) | (letter == _I) | (letter == _O) | (letter == _U)
    return plain | ((letter == _Y) & after_consonant)


@compiled
def _shape(word: np.ndarray, size: int) -> tuple[int, int, bool]:
    """Of `word[:size]`: Porter's measure, which of the last three letters are vowels (as bits), whether any is."""
    measure, vowels, any_vowel = 0, 0, False
    for i in range(size):
        vowel = _is_vowel(word[i], i > 0 and not vowels & 1)
        measure += vowels & 1 and not vowel
        vowels = (vowels << 1 | vowel) & 0b111
        any_vowel |= vowel
    return measure, vowels, any_vowel


@compiled
def _is_one_short_syllable(word: np.ndarray, size: int) -> bool:
    measure, vowels, _ = _shape(word, size)
    last = word[size - 1]
    return measure == 1 and vowels == 0b010 and (size == 2 or last not in (_W, _X, _Y))


@compiled
def _find(word: np.ndarray, size: int, rules: np.ndarray) -> tuple[int, int]:
    """The first rule whose suffix ends the word (or -1), and the size of the stem before that suffix."""
    for rule in range(len(rules)):
        left = rules[rule, 0, 0]
        stem = size - left
        while stem >= 0 and left and word[stem + left - 1] == rules[rule, 0, left]:
            left -= 1
        if not left:
            return rule, stem
    return -1, size


@compiled
def _apply(word: np.ndarray, stem: int, rules: np.ndarray, rule: int) -> int:
    for i in range(rules[rule, 1, 0]):
        word[stem + i] = rules[rule, 1, i + 1]
    return stem + rules[rule, 1, 0]


@compiled
def _strip_inflection(word: np.ndarray, size: int) -> int:
    """Porter's step 1."""
    rule, stem = _find(word, size, _PLURALS)
    if rule >= 0:
        size = 3 if rule == 1 and size == 4 else _apply(word, stem, _PLURALS, rule)
    rule, stem = _find(word, size, _TENSES)
    measure, vowels, any_vowel = _shape(word, stem)
    if rule == 0:
        size = 3 if size == 4 else stem + 1
    elif rule == 1 and measure > 0:
        size -= 1
    elif rule > 1 and any_vowel:
        size, last = stem, word[stem - 1]
        if size > 1 and last == word[size - 2] and not vowels & 1:
            size -= last not in (_L, _S, _Z)
        elif _find(word, size, _LOST_E)[0] >= 0 or _is_one_short_syllable(word, size):
            word[size] = _E
            size += 1
    if size > 2 and word[size - 1] == _Y and not _shape(word, size - 1)[1] & 1:
        word[size - 1] = _I
    return size


@compiled
def _strip_derivation(word: np.ndarray, size: int) -> int:
    """Porter's steps 2 to 5."""
    rule = 0
    while rule == 0:  # "-alli" becomes "-al" and goes round again
        rule, stem = _find(word, size, _DOUBLE_SUFFIXES)
        if rule < 0 or _shape(word, stem + (rule == 1))[0] == 0:  # the "l" of "-logi" counts with the stem
            break
        size = _apply(word, stem, _DOUBLE_SUFFIXES, rule)
    rule, stem = _find(word, size, _SUFFIXES)
    if rule >= 0 and _shape(word, stem)[0] > 0:
        size = _apply(word, stem, _SUFFIXES, rule)
    rule, stem = _find(word, size, _LAST_SUFFIXES)
    if rule >= 0 and _shape(word, stem)[0] > 1 and (rule > 0 or word[stem - 1] == _S or word[stem - 1] == _T):
        size = stem
    if word[size - 1] == _E and _shape(word, size - 1)[0] > 0 and not _is_one_short_syllable(word, size - 1):
        size -= 1
    if size > 1 and word[size - 1] == _L and word[size - 2] == _L and _shape(word, size - 1)[0] > 1:
        size -= 1
    return size


@compiled
def stem_in_place(data: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> None:
    """Stem each lower-case ASCII word of over three letters in `data`, and move its end. Others stay as they are."""
    for index in range(len(starts)):
        word = data[starts[index] : ends[index]]
        size, bits = len(word), 0
        for letter in word:
            bits |= letter
        if size <= 3 or bits >= 0x80:
            continue
        rule, stem = _find(word, size, _IRREGULAR)
        if rule >= 0 and stem == 0:
            size = _apply(word, stem, _IRREGULAR, rule)
        else:
            size = _strip_derivation(word, _strip_inflection(word, size))
        ends[index] = starts[index] + size

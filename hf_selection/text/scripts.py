"""What each writing system needs: where its words end, and how a word becomes tokens."""

import unicodedata
from functools import cache, partial
from itertools import chain

import numpy as np
import regex
import Stemmer

# A word is a run of characters of one class. A MARK joins the word before it; each IDEOGRAPH is a word.
SEPARATOR, LETTER, MARK, IDEOGRAPH, HANGUL, HIRAGANA, KATAKANA, UNSPACED = range(8)

_INVISIBLE = r"\u00ad\u034f\u0640\u200c\u200d\u2060\ufe00-\ufe0f"  # soft hyphen, tatweel, joiners, variation selectors
_UNSPACED = r"\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_CLASSES = {  # a later line overrides an earlier one
    LETTER: r"[\p{L}\p{N}]",
    IDEOGRAPH: r"\p{Han}",
    HANGUL: r"[\p{Hangul}&&\p{L}]",
    HIRAGANA: r"[\p{Hiragana}&&\p{L}]",
    KATAKANA: r"[\p{Katakana}&&\p{L}]",
    UNSPACED: rf"[[{_UNSPACED}]&&\p{{L}}]",
    MARK: rf"[\p{{M}}{_INVISIBLE}\u30fc\uff70\uff9e\uff9f]",  # with the kana length and voicing marks
}
_PLANES_WITH_LETTERS = 4
_WORDS_A_BLOCK = 32
# Also dropped: Arabic and Hebrew vowel signs and Cyrillic stress marks, which writers add at will, and the dot that
# case folding leaves on a Turkish capital I.
_IGNORED = regex.compile(rf"[{_INVISIBLE}\u064b-\u0652\u0670\u0591-\u05bd]|(?<=\p{{Cyrillic}})\u0301|(?<=i)\u0307")
_RULES = {  # the Snowball stemmer or splitter for a word with such a letter; the last line that fits decides
    "none": "[a-z]",  # the compiled Porter stemmer takes ASCII words
    "porter": r"[\p{Latin}--[a-z]]",
    "greek": r"\p{Greek}",
    "russian": r"\p{Cyrillic}",
    "arabic": r"\p{Arabic}",
    "hindi": r"\p{Devanagari}",
    "hangul": r"\p{Hangul}",
    "unspaced": rf"[{_UNSPACED}\p{{Hiragana}}\p{{Katakana}}]",
}
_KOREAN_ENDING = regex.compile(
    "(?<=..)(?:[하되](?:였다|었다|는|여|어|고|며|기|다)|[한된]다?|했다|에서|으로|에게|부터|까지|이다|적인?|들)?"
    "[은는이가을를의에와과로도만]?$"
)


def _code_point_table(patterns: dict[int, str]) -> np.ndarray:
    """For every code point, the key of the last pattern that it matches, or 0."""
    points = np.arange(_PLANES_WITH_LETTERS << 16, dtype="<u4")
    characters = points.tobytes().decode("utf-32-le", "surrogatepass")
    table = np.zeros(1 << 21, np.uint8)  # as many as four UTF-8 bytes can spell
    for key, pattern in patterns.items():
        for run in regex.finditer(f"(?V1){pattern}+", characters):
            table[run.start() : run.end()] = key
    return table


@cache
def character_classes() -> np.ndarray:
    return _code_point_table(_CLASSES)


@cache
def _rule_numbers() -> np.ndarray:
    return _code_point_table(dict(enumerate(_RULES.values())))


def check_language(language: str | None) -> None:
    if language is not None and language not in Stemmer.algorithms():
        raise ValueError(f"No stemmer for language {language!r}. Choose one of: {', '.join(Stemmer.algorithms())}.")


def analyze(words: list[str], stem: bool, language: str | None) -> tuple[list[str], np.ndarray]:
    """The tokens of words, at least one each, and for each token the position of its word."""
    if not words:
        return [], np.zeros(0, np.int64)
    # A few words at a time, as most then pass Unicode's quick check. NFKC can put a space in a word, but no line feed.
    normalize = partial(unicodedata.normalize, "NFKC")
    blocks = ("\n".join(words[start : start + _WORDS_A_BLOCK]) for start in range(0, len(words), _WORDS_A_BLOCK))
    casefolded = map(str.casefold, map(normalize, blocks))
    lines = _IGNORED.sub("", "\n".join(map(normalize, casefolded)))
    points = np.frombuffer(f"\n{lines}".encode("utf-32-le"), "<u4")
    word_starts = np.flatnonzero(points == ord("\n"))
    rules = np.maximum.reduceat(_rule_numbers()[points], word_starts)
    folded = np.array(lines.split("\n"), object)
    tokens: list[str] = []
    owners = []
    for number in np.unique(rules):
        rule = list(_RULES)[number]
        places = np.flatnonzero(rules == number)
        group = folded[places].tolist()
        if rule in ("hangul", "unspaced"):
            parts = [_syllable_pairs(word, stem) if rule == "hangul" else _dictionary_words(word) for word in group]
            group = list(chain.from_iterable(parts))
            places = np.repeat(places, list(map(len, parts)))
        elif stem and (language or rule != "none"):
            group = Stemmer.Stemmer(language or rule, 0).stemWords(group)
        tokens += group
        owners.append(places)
    return tokens, np.concatenate(owners)


def _syllable_pairs(word: str, stem: bool) -> list[str]:
    """Korean compounds are written with or without spaces at will, so whole words would seldom match."""
    word = _KOREAN_ENDING.sub("", word) if stem else word
    return [word[start : start + 2] for start in range(max(1, len(word) - 1))]


def _dictionary_words(run: str) -> list[str]:
    from icu4py.breakers import WordBreaker

    # NFKC splits the Thai and Lao vowel AM in two, but the dictionaries list it whole.
    return list(WordBreaker(run.replace("\u0e4d\u0e32", "\u0e33").replace("\u0ecd\u0eb2", "\u0eb3"), ""))

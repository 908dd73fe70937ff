"""Cut text into words, in any script."""

import re
import unicodedata
from functools import cache
from itertools import groupby

import pandas as pd

# Scripts without spaces, and about how many characters make a word in each.
_CHINESE_AND_JAPANESE = r"\u3040-\u30ff\u3400-\u9fff"
_THAI_AND_ITS_NEIGHBOURS = r"\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff"
UNSPACED = {_CHINESE_AND_JAPANESE: 2, _THAI_AND_ITS_NEIGHBOURS: 3}
_IN_ASCII = r"[a-z_]+|[0-9]+|\S"  # what `token_pattern` comes to there, at a third of its cost


@cache
def token_pattern() -> str:
    """Match a run of an unspaced script, a number, a word with its accents and marks, or a sign."""
    runs = "|".join(f"[{script}]+" for script in UNSPACED)
    return rf"{runs}|\d+|(?:[^\W\d{''.join(UNSPACED)}]|[{_marks()}])+|\S"


def tokens(text: str, pattern: str, unspaced: dict[str, int]) -> list[str]:
    """Cut a text into its words.

    No dictionary says where the words of an unspaced run end, so all short pieces count.
    """
    if text.isascii():
        return re.findall(_IN_ASCII if pattern == token_pattern() else pattern, text.lower())
    found = re.findall(pattern, text.lower())
    for script, longest in unspaced.items():
        runs = set(re.findall(f"[{script}]+", text))
        found = [token for token in found if token not in runs]
        found += (
            run[start : start + size]
            for run in runs
            for size in (longest - 1, longest)
            for start in range(len(run) - size + 1)
        )
    return found


def word_counts(texts: pd.Series) -> pd.Series:
    by_script = (texts.str.count(f"[{script}]") / size for script, size in UNSPACED.items())
    return texts.str.count(" ") + 1 + sum(by_script)


def _marks() -> str:
    r"""Return the ranges of combining marks and joiners, which Python's `\w` leaves out."""
    blocks = groupby(range(0x10000), lambda code: unicodedata.category(chr(code))[0] == "M")
    ranges = (list(codes) for is_mark, codes in blocks if is_mark)
    return "".join(rf"\u{codes[0]:04x}-\u{codes[-1]:04x}" for codes in ranges) + r"\u200c\u200d"

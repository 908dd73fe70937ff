"""Score a text by its words and pairs of words, for what they say of the algorithms' results.

This is ridge regression on TF-IDF, which is a strong router by itself. Topics keep only what is
common, and this keeps what tells. A text's hash names the one of several fits that scores it, and
that fit has not seen it. So train rows and new rows get scores that deserve the same trust.
"""

import base64
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

import numpy as np
from pydantic import BaseModel
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import Ridge
from sklearn.preprocessing import normalize

from personas.ingest.levels import FEWEST_SHARING, digest

_PHRASES, _FOLDS, _DIRECTIONS = 20_000, 8, 3
_PENALTY = 7
_SPREAD = 0.125  # about that of the first topic, so that a ridge on all features trusts it as much


class PhraseScores(BaseModel, frozen=True):
    phrases: tuple[str, ...]
    weights: str  # by phrase: its rarity, and a slope by fold and direction; half floats in base64
    width: int

    @classmethod
    def fit(cls, words: Sequence[list[str]], results: np.ndarray) -> "PhraseScores | None":
        """Learn the main directions of `results`, which is (rows, algorithms) with NaN for gaps."""
        if len(np.unique(folds := _folds(words, _FOLDS))) < _FOLDS:
            return None
        counter = CountVectorizer(analyzer=_phrases, binary=True)
        counts = counter.fit_transform([*words, ["so that there is one"]])[:-1]
        rows_with = counts.getnnz(axis=0)
        kept = np.sort(np.argsort(-rows_with, kind="stable")[:_PHRASES])
        if not len(kept := kept[rows_with[kept] >= FEWEST_SHARING]):
            return None
        rarity = 1 + np.log((1 + len(words)) / (1 + rows_with[kept]))
        inputs, targets = normalize(counts[:, kept] @ sparse.diags(rarity)), _directions(results)
        fits = (
            Ridge(_PENALTY).fit(inputs[others], targets[others]).coef_.reshape(-1, len(kept)).T
            for others in np.not_equal.outer(range(_FOLDS), folds)
        )
        slopes = np.stack(list(fits), axis=1)
        slopes *= _SPREAD / _scored(inputs, slopes, folds).std(axis=0).clip(1e-4)
        weights = np.column_stack([rarity, slopes.reshape(len(kept), -1)]).astype("<f2")
        return cls(
            phrases=tuple(counter.get_feature_names_out()[kept]),
            weights=base64.b64encode(weights.tobytes()).decode(),
            width=targets.shape[1],
        )

    def of(self, words: Sequence[list[str]]) -> np.ndarray:
        """Return the scores for each text's words, which lie round 0.5."""
        counter, rarity, slopes = _unpacked(self)
        inputs = normalize(counter.transform(words) @ rarity)
        return np.asarray(0.5 + _scored(inputs, slopes, _folds(words, slopes.shape[1])).clip(-1, 1))


def _phrases(words: list[str]) -> list[str]:
    return [*words, *map(" ".join, pairwise(words))]


def _folds(words: Sequence[list[str]], count: int) -> np.ndarray:
    return np.array([int(digest(" ".join(each)), 16) % count for each in words])


def _directions(results: np.ndarray) -> np.ndarray:
    """Return each row's results along their first principal components.

    A gap counts as the algorithm's usual result, and a few extreme ones as less extreme.
    """
    known = np.ma.masked_invalid(results)
    known = known.clip(*np.quantile(known.compressed(), [0.01, 0.99]))
    centred = (known - known.mean(axis=0)).filled(0)
    axes = np.linalg.eigh(centred.T @ centred)[1][:, ::-1][:, :_DIRECTIONS]
    return np.asarray(centred @ axes / (centred.std() or 1))


def _scored(inputs: sparse.csr_matrix, slopes: np.ndarray, folds: np.ndarray) -> np.ndarray:
    every = (inputs @ slopes.reshape(len(slopes), -1)).reshape(len(folds), *slopes.shape[1:])
    return np.asarray(every[np.arange(len(folds)), folds])


@lru_cache(maxsize=8)
def _unpacked(scores: PhraseScores) -> tuple[CountVectorizer, sparse.dia_matrix, np.ndarray]:
    values = np.frombuffer(base64.b64decode(scores.weights), "<f2").astype(float)
    weights = values.reshape(len(scores.phrases), -1)
    counter = CountVectorizer(analyzer=_phrases, vocabulary=scores.phrases, binary=True)
    slopes = np.ascontiguousarray(weights[:, 1:]).reshape(len(weights), -1, scores.width)
    return counter, sparse.diags(weights[:, 0]), slopes

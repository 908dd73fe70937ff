"""Encode free text as numbers: its topics, its length, and perhaps a pretrained embedding.

Topics are latent semantic analysis: the main directions of the rows' weighted word counts.
"""

import base64
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import islice

import numpy as np
from pydantic import BaseModel
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
from sklearn.utils.extmath import randomized_svd

from personas.features.phrases import PhraseScores
from personas.features.sentences import SentenceEncoder
from personas.features.words import UNSPACED, token_pattern, tokens
from personas.ingest.levels import FEWEST_SHARING, digest
from personas.ingest.schema import Column

_WORDS, _TOPICS = 8_000, 160
_FITTED_TEXTS, _LONGEST = 30_000, 20_000


class TextEncoding(BaseModel, frozen=True):
    column: Column
    token: str  # the pattern of one
    unspaced: tuple[tuple[str, int], ...] = ()  # the scripts whose tokens are cut into pieces
    words: tuple[str, ...] = ()
    is_masked: bool = False  # the `words` are hashes
    directions: str = ""  # by word and topic, with each word's rarity: half floats in base64
    encoder: SentenceEncoder | None = None
    longest: int = _LONGEST  # characters; the rest of a text adds only to its length
    scores: PhraseScores | None = None  # in a performance table

    @classmethod
    def fit(
        cls, column: Column, texts: Sequence[str], encoder: SentenceEncoder | None
    ) -> "TextEncoding":
        """Learn the commonest words. One that few rows share says little, and may be a secret."""
        unspaced = tuple(UNSPACED.items())
        blank = cls(column=column, token=token_pattern(), unspaced=unspaced, encoder=encoder)
        distinct, rows_with = dict(islice(Counter(texts).items(), _FITTED_TEXTS)), Counter[str]()
        cut = list(map(blank.tokens, distinct))
        for own, rows in zip(cut, distinct.values(), strict=True):
            rows_with.update(dict.fromkeys(own, rows))
        shared = sorted(word for word, rows in rows_with.items() if rows >= FEWEST_SHARING)
        if not (words := sorted(sorted(shared, key=lambda word: -rows_with[word])[:_WORDS])):
            return blank
        worded = blank.model_copy(update={"words": tuple(words)})
        counts = worded.counts(cut)
        weighted = (weigher := TfidfTransformer()).fit_transform(counts)
        _, _, topics = randomized_svd(weighted, min(_TOPICS, *counts.shape), random_state=0)
        directions = (topics * weigher.idf_).T.astype("<f2").tobytes()
        return worded.model_copy(update={"directions": base64.b64encode(directions).decode()})

    def with_scores(self, texts: Sequence[str], results: np.ndarray) -> "TextEncoding":
        words = list(map(self.tokens, texts[:_FITTED_TEXTS]))
        return self.model_copy(update={"scores": PhraseScores.fit(words, results[:_FITTED_TEXTS])})

    def masked(self) -> "TextEncoding":
        """Return the same encoding, with no word in readable form."""
        words = self.words if self.is_masked else tuple(map(digest, self.words))
        return self.model_copy(update={"words": words, "is_masked": True})

    @property
    def parts(self) -> list[Column]:
        """Return a column of numbers for each that `encode` gives."""
        name, slot = self.column.name, self.column.slot
        width = 1 + _directions(self).shape[1] + (self.encoder.width if self.encoder else 0)
        width += self.scores.width if self.scores else 0
        return [
            Column(name=name, slot=f"{slot}_{at}", kind="number", element=at) for at in range(width)
        ]

    def tokens(self, text: str) -> list[str]:
        found = tokens(text[: self.longest], self.token, dict(self.unspaced))
        return list(map(digest, found)) if self.is_masked else found

    def counts(self, texts: Sequence[list[str]]) -> sparse.csr_matrix:
        """Tell which of the `words` each text has among its tokens."""
        return _counter(self).transform(texts) if self.words else sparse.csr_matrix((len(texts), 0))

    def encode(self, texts: Sequence[str]) -> np.ndarray:
        """Return numbers from 0 to 1, with the length first. Equal texts are worked out once."""
        distinct = list(dict.fromkeys(texts)) or [""]
        position = {text: at for at, text in enumerate(distinct)}
        topics = self.counts(cut := list(map(self.tokens, distinct))) @ _directions(self)
        vectors = [topics / np.linalg.norm(topics, axis=1, keepdims=True).clip(1e-12)]
        vectors += [self.encoder.embed(distinct)] if self.encoder else []
        length = np.log1p(list(map(len, distinct))) / np.log1p(self.longest)
        scores = [self.scores.of(cut)] if self.scores else []
        coded = np.column_stack([length.clip(max=1.5), 0.5 + np.hstack(vectors) / 2, *scores])
        return np.asarray(coded[[position[text] for text in texts]])


def characters(coded: np.ndarray) -> np.ndarray:
    """Turn the first feature of texts back into their lengths."""
    return np.asarray(np.expm1(coded.astype(float) * np.log1p(_LONGEST)))


@lru_cache(maxsize=8)
def _counter(text: TextEncoding) -> CountVectorizer:
    return CountVectorizer(analyzer=iter, vocabulary=text.words, binary=True)


@lru_cache(maxsize=8)
def _directions(text: TextEncoding) -> np.ndarray:
    values = np.frombuffer(base64.b64decode(text.directions), "<f2").astype(float)
    return values.reshape(len(text.words), -1 if text.words else 0)

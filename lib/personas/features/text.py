"""Free text as a block of numbers: its topics, its length, and perhaps a pretrained embedding.

Topics are latent semantic analysis: the main directions of the rows' weighted word counts.
"""

import base64
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from pydantic import BaseModel
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from personas.features.schema import Column
from personas.features.sentences import SentenceEncoder

_WORDS, _TOPICS = 8_000, 160
_FITTED_TEXTS = 30_000
# A word with its accents, a number, or one other sign. Chinese and Japanese go by character.
_TOKEN = r"[\u3040-\u30ff\u3400-\u9fff]|\d+|(?:[^\W\d\u3040-\u9fff]|[\u0300-\u036f])+|\S"


class TextEncoding(BaseModel, frozen=True):
    column: Column
    words: tuple[str, ...]
    directions: str  # by word and topic, with each word's rarity: half floats in base64
    encoder: SentenceEncoder | None = None
    token: str = _TOKEN
    longest: int = 20_000  # characters; the rest of a text adds only to its length

    @classmethod
    def fit(
        cls, column: Column, texts: Sequence[str], encoder: SentenceEncoder | None
    ) -> "TextEncoding":
        distinct = [text[: cls.model_fields["longest"].default] for text in dict.fromkeys(texts)][
            :_FITTED_TEXTS
        ]
        counter = CountVectorizer(token_pattern=_TOKEN, max_features=_WORDS, binary=True)
        counts = counter.fit_transform(distinct)
        weighted = (weigher := TfidfTransformer()).fit_transform(counts)
        _, _, topics = randomized_svd(weighted, min(_TOPICS, *counts.shape), random_state=0)
        directions = (topics * weigher.idf_).T.astype("<f2").tobytes()
        words = tuple(counter.get_feature_names_out())
        return cls(
            column=column,
            words=words,
            directions=base64.b64encode(directions).decode(),
            encoder=encoder,
        )

    @property
    def parts(self) -> list[Column]:
        """A column of numbers for each that `encode` gives."""
        name, slot = self.column.name, self.column.slot
        width = 1 + _unpacked(self)[1].shape[1] + (self.encoder.width if self.encoder else 0)
        return [
            Column(name=name, slot=f"{slot}_{at}", kind="number", element=at) for at in range(width)
        ]

    def counts(self, texts: Sequence[str]) -> sparse.csr_matrix:
        """Which of the `words` each text has."""
        return _unpacked(self)[0].transform([text[: self.longest] for text in texts])

    def encode(self, texts: Sequence[str]) -> np.ndarray:
        """From 0 to 1, the length first. Equal texts are worked out once."""
        distinct = list(dict.fromkeys(texts))
        position = {text: at for at, text in enumerate(distinct)}
        vectors = [normalize(self.counts(distinct) @ _unpacked(self)[1])]
        vectors += [self.encoder.embed(distinct)] if self.encoder else []
        length = np.log1p(list(map(len, distinct))) / np.log1p(self.longest)
        coded = np.column_stack([length.clip(max=1.5), 0.5 + np.hstack(vectors) / 2])
        return np.asarray(coded[[position[text] for text in texts]])


@lru_cache(maxsize=8)
def _unpacked(text: TextEncoding) -> tuple[CountVectorizer, np.ndarray]:
    counter = CountVectorizer(token_pattern=text.token, vocabulary=text.words, binary=True)
    directions = np.frombuffer(base64.b64decode(text.directions), "<f2").astype(float)
    return counter, directions.reshape(len(text.words), -1)

"""Clear a model's record of its columns: rare levels and words, and single rows' extremes."""

import base64
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from personas.features.encoding import Encoding, Feature
from personas.features.ranges import MISSING
from personas.features.text import TextEncoding
from personas.ingest import levels


def shareable(encoding: Encoding, rows: np.ndarray, texts: Mapping[str, Sequence[str]]) -> Encoding:
    """Return the encoding in which rare values count as unseen.

    Some encoded `rows`, and some `texts` by column, show what is common where it does not say.
    """
    return encoding.model_copy(
        update={
            "features": tuple(map(_feature, encoding.features, rows.T)),
            "texts": tuple(_text(each, texts.get(each.column.name, ())) for each in encoding.texts),
        }
    )


def _feature(feature: Feature, coded: np.ndarray) -> Feature:
    if feature.column.kind == "category":
        changes = {"levels": tuple(map(levels.withheld, feature.levels)), "has_long_tail": False}
        return feature.model_copy(update=changes)
    if feature.reach or feature.part != "value":  # its range is one that rows share
        return feature
    coded, span = coded[coded != MISSING], feature.high - feature.low
    middle = feature.low + span * (np.median(coded) if len(coded) else 0.5)

    def rounded(end: float, code: int) -> float:
        """Round one end of a column's range, unless five rows share it.

        The model has learnt on this scale, so its ends can move only a little.
        """
        if (coded == code).sum() >= levels.FEWEST_SHARING:
            return end
        return round(end, 2 - int(np.floor(np.log10(abs(end - middle) or span))))

    return feature.model_copy(
        update={"low": rounded(feature.low, 0), "high": rounded(feature.high, 1)}
    )


def _text(encoding: TextEncoding, texts: Sequence[str]) -> TextEncoding:
    """Return a text's encoding without its rare words.

    Words that are masked were kept however rare, so only those of five `texts` can stay.
    """
    if not encoding.is_masked:
        return encoding
    rows_with = Counter(word for text in texts for word in set(encoding.tokens(text)))
    kept = [rows_with[word] >= levels.FEWEST_SHARING for word in encoding.words]
    directions = np.frombuffer(base64.b64decode(encoding.directions), "<f2")
    directions = directions.reshape(len(kept), -1 if kept else 0)
    # One word that no text has keeps the number of topics, should all others go.
    words = (*(word for word, is_kept in zip(encoding.words, kept, strict=True) if is_kept), "")
    directions = np.pad(directions[kept], ((0, 1), (0, 0)))
    changes = {"words": words, "directions": base64.b64encode(directions.tobytes()).decode()}
    return encoding.model_copy(update=changes)

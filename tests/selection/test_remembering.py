from dataclasses import replace

import numpy as np
import pytest

from personas.config import IndexSettings
from personas.embedding.encoder import Encoder
from personas.selection.indexing import build_index
from personas.selection.neighbourhoods import IndexedRows
from personas.selection.remembering import is_known, remember
from personas.selection.rules import Policy
from personas.selection.selector import Selector
from personas.selection.space import EncoderInputs, Space
from personas.tasks.examples import Baseline
from personas.tasks.task import Regression
from support import planted_experts


@pytest.mark.parametrize("exact_rows", [0, 9_000])
def test_a_correction_replaces_its_row_and_a_full_index_drops_the_oldest(exact_rows):
    old, new, newer = (planted_experts(count, count) for count in (400, 150, 100))
    inputs, encoder = EncoderInputs(Baseline(0, 1), True), Encoder([np.eye(4)], [np.zeros(4)])
    space = Space(Regression(), inputs, encoder, None, np.eye(4))
    embeddings, *known = space.entries(old)
    index, _ = build_index(
        embeddings, embeddings[:9], 3, IndexSettings(exact_rows=exact_rows), "cpu"
    )
    selector = Selector(space, index, IndexedRows(*known, np.arange(400), old.label), Policy())

    keys, corrected = 1_000 + np.arange(250), replace(new[:5], label=new.label[:5] + 1)
    for rows, own in ((new, keys[:150]), (newer, keys[150:]), (corrected, keys[:5])):
        assert not is_known(selector, rows, own).any()
        selector = remember(selector, rows, own, most=500)
    assert selector.index.index.ntotal == len(selector.indexed.keys) == 500
    kept = corrected.joined(new[5:]).joined(newer)
    assert is_known(selector, kept, keys).all()
    nearest = selector.index.search(kept.features, 1).positions[:, 0]
    assert selector.indexed.keys[nearest].tolist() == keys.tolist()

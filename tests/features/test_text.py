import os
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from personas.errors import SetupError
from personas.features.sentences import SentenceEncoder
from personas.features.text import TextEncoding
from personas.features.words import token_pattern, tokens
from personas.ingest.schema import Column
from support import prompts

COLUMN = Column(name="prompt", slot="v0", kind="category", is_text=True)
ODD = ["", "word " * 100_000, "これは何ですか", "¿qué es?", "?!"]


def test_texts_of_one_subject_lie_together_and_odd_ones_get_numbers():
    rows = prompts(300)
    encoding = TextEncoding.fit(COLUMN, [*rows["prompt"], *["何ですか"] * 5], None)
    stored = TextEncoding.model_validate_json(encoding.model_dump_json())
    coded = stored.encode([*rows["prompt"], *ODD])
    assert coded.shape[1] == len(stored.parts)
    assert ((coded >= 0) & (coded <= 1.5)).all()
    np.testing.assert_array_equal(encoding.encode(ODD[2:3]), coded[[302]])
    assert (coded[302, 1:] != 0.5).any()
    apart = np.linalg.norm(coded[:300, None] - coded[:300], axis=2) + 9 * np.eye(300)
    assert (rows["subject"].to_numpy()[apart.argmin(axis=1)] == rows["subject"]).mean() > 0.95


@pytest.mark.exhaustive
def test_a_pretrained_encoder_knows_meanings_and_its_own_revision(tmp_path):
    from huggingface_hub import hf_hub_download

    encoder = SentenceEncoder.find("Xenova/all-MiniLM-L6-v2")
    texts = [
        "a doctor treats the ill",
        "physicians heal patients",
        "the train leaves at noon",
        *ODD,
    ]
    vectors = encoder.embed(texts)
    assert vectors.shape == (8, encoder.width)
    assert vectors[0] @ vectors[1] > 0.4 + vectors[0] @ vectors[2]
    np.testing.assert_allclose(encoder.embed(texts[:1])[0], vectors[0], atol=1e-6)

    (tmp_path / "onnx").mkdir()
    for file in ("onnx/model.onnx", "tokenizer.json"):
        os.symlink(hf_hub_download(encoder.name, file, revision=encoder.revision), tmp_path / file)
    local = SentenceEncoder.find(str(tmp_path))
    np.testing.assert_array_equal(local.embed(texts), vectors)
    with pytest.raises(SetupError, match="has changed since training"):
        local.model_copy(update={"revision": "0"}).embed(texts)


def test_a_word_that_few_rows_share_is_not_learnt():
    texts = [f"order {number} of {'four' if number < 4 else 'many'}" for number in range(9)]
    assert TextEncoding.fit(COLUMN, texts, None).words == ("many", "of", "order")
    assert TextEncoding.fit(COLUMN, texts[:4], None).encode(texts).shape == (9, 1)


def test_a_word_keeps_its_vowel_signs():
    assert TextEncoding.fit(COLUMN, ["किताब, कुतुब"] * 5, None).words == (",", "किताब", "कुतुब")


@given(st.text(st.characters(max_codepoint=127)))
def test_the_short_pattern_for_ascii_cuts_as_the_full_one_does(text):
    assert tokens(text, token_pattern(), {}) == re.findall(token_pattern(), text.lower())

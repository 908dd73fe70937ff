import numpy as np

from personas.features.phrases import PhraseScores

RNG = np.random.default_rng(0)
WORDS = RNG.choice([f"w{number}" for number in range(12)], (3_000, 8)).tolist()


def test_a_pair_of_words_is_told_from_the_same_words_apart():
    has_pair = np.array(["w1 w2 " in " ".join([*each, ""]) for each in WORDS])
    scores = PhraseScores.fit(WORDS, np.column_stack([has_pair, np.full(3_000, np.nan)]))
    together, apart = scores.of([["w1", "w2", "w3"], ["w2", "w3", "w1"]])[:, 0]
    assert abs(together - 0.5) > 5 * abs(apart - 0.5)


def test_a_train_rows_score_knows_nothing_of_its_result_and_no_rare_word_is_kept():
    words = [[*each, f"secret{number // 4}"] for number, each in enumerate(WORDS[:400])]
    scores = PhraseScores.fit(words, noise := RNG.normal(size=(400, 1)))
    assert abs(np.corrcoef(scores.of(words)[:, 0], noise[:, 0])[0, 1]) < 0.15
    assert not any("secret" in each for each in scores.phrases)

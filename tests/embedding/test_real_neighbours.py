import numpy as np
import pytest
import torch
from sklearn.neighbors import KNeighborsRegressor, NearestNeighbors

from personas.config import Training
from personas.embedding.encoder import Binning
from personas.embedding.losses import scoring_rule
from personas.embedding.real_neighbours import (
    NEIGHBOURS,
    AllRows,
    RealNeighbours,
    exact_nearest,
    train_on_real_neighbours,
)
from personas.embedding.trainer import Runtime
from personas.tasks.losses import AbsoluteError

ON_GPU = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")]


def rows_with_a_fine_pattern():
    rng = np.random.default_rng(0)
    features = rng.random((8_500, 6), np.float32)
    target = np.sin(40 * features[:, 0]) + rng.normal(0, 0.1, 8_500)
    binning = Binning.fine(features, 128, ())
    inputs, score = binning.transform(features), scoring_rule(AbsoluteError())
    return features, AllRows(inputs, target, np.ones(8_500), np.arange(8_000) % 40, binning, score)


def test_the_search_that_a_gpu_would_do_finds_the_nearest_rows(monkeypatch):
    monkeypatch.setattr("personas.embedding.real_neighbours._GPU_DISTANCES", 100_000)
    objective = RealNeighbours(rows_with_a_fine_pattern()[1], [8], Runtime(torch.device("cpu"), 0))
    asked, among = np.arange(0, 200, 2), np.arange(1, 8_000, 2)
    search = NearestNeighbors(n_neighbors=NEIGHBOURS).fit(objective.embedded(among))
    expected = among[search.kneighbors(objective.embedded(asked))[1]]
    assert (exact_nearest(objective, asked, among).numpy() == expected).mean() > 0.99


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=ON_GPU)])
def test_the_encoder_finds_the_one_column_in_whose_detail_the_target_lies(device):
    features, rows = rows_with_a_fine_pattern()
    inputs, target = rows.inputs, rows.target
    settings = Training(min_steps=200, learning_rate=0.01, layers=[32, 8])
    trained = train_on_real_neighbours(rows, settings, Runtime(torch.device(device), 0))

    def miss(points):
        near = KNeighborsRegressor(10).fit(points[:8_000], target[:8_000])
        return np.abs(near.predict(points[8_000:]) - target[8_000:]).mean()

    assert miss(trained.encoder.embed(inputs)) < 0.4 * miss(features)

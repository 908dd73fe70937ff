import numpy as np
import torch
from sklearn.neighbors import KNeighborsRegressor

from personas.config import Training
from personas.embedding.encoder import Binning
from personas.embedding.losses import scoring_rule
from personas.embedding.real_neighbours import AllRows, train_on_real_neighbours
from personas.embedding.trainer import Runtime
from personas.tasks.losses import AbsoluteError


def test_the_encoder_finds_the_one_column_in_whose_detail_the_target_lies():
    rng = np.random.default_rng(0)
    features = rng.random((8_500, 6), np.float32)
    target = np.sin(40 * features[:, 0]) + rng.normal(0, 0.1, 8_500)
    binning = Binning.fine(features, 128, ())
    inputs, score = binning.transform(features), scoring_rule(AbsoluteError())
    rows = AllRows(inputs, target, np.ones(8_500), np.arange(8_000) % 40, binning, score)
    settings = Training(min_steps=200, learning_rate=0.01, layers=[32, 8])
    trained = train_on_real_neighbours(rows, settings, Runtime(torch.device("cpu"), 0))

    def miss(points):
        near = KNeighborsRegressor(10).fit(points[:8_000], target[:8_000])
        return np.abs(near.predict(points[8_000:]) - target[8_000:]).mean()

    assert miss(trained.encoder.embed(inputs)) < 0.4 * miss(features)

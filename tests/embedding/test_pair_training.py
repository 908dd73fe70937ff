import io
from itertools import repeat

import numpy as np
import pytest
import torch

from personas.config import Training
from personas.embedding.encoder import BINS
from personas.embedding.losses import contrastive
from personas.embedding.network import Network
from personas.embedding.pair_training import Pairs, batch_pairs, train_on_pairs
from personas.embedding.trainer import Runtime
from support import Checkpoints

PAPER = {"layers": [40, 20, 20, 8], "learning_rate": 0.006}
GPU = pytest.param(
    "cuda",
    marks=[
        pytest.mark.gpu,
        pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"),
    ],
)


def pairs(count, seed, flipped=False):
    """Positive where both ends are on the same side in the first of three inputs."""
    inputs = np.random.default_rng(seed).random((count, 2, 3))
    positive = ((inputs[:, 0, 0] > 0.5) == (inputs[:, 1, 0] > 0.5)) != flipped
    flags = np.broadcast_to(positive[:, None, None], (count, 2, 1))
    return np.concatenate([inputs, np.ones((count, 2, 1)), flags], axis=2).astype(np.float32)


def train(validation, device="cpu", checkpoint=None, min_steps=240, **settings):
    given = Pairs(repeat(pairs(2_048, 0)), 2_048, validation, columns=3)
    settings = Training(min_steps=min_steps, **PAPER, **settings)
    return train_on_pairs(given, settings, Runtime(torch.device(device), 0, checkpoint))


def test_the_contrastive_loss_by_hand():
    left, right = torch.zeros(3, 2), torch.tensor([[0.3, 0.4], [0.15, 0.2], [3, 4]])
    loss = contrastive(left, right, torch.tensor([1.0, 0, 0]), margin=1)
    assert loss.item() == pytest.approx((0.5**2 + 0.75**2 + 0) / 3)


@pytest.mark.parametrize(
    ("device", "count", "asked", "expected"),
    [
        ("cpu", 2_000_000, None, 256),
        ("cuda", 2_000_000, None, 2_048),
        ("cuda", 750_000, None, 1_000),
        ("cuda", 10_000, None, 256),
        ("cuda", 2_000_000, 64, 64),
    ],
)
def test_batches_are_large_on_a_gpu_with_pairs_to_spare(device, count, asked, expected):
    assert (
        batch_pairs(
            Training(batch_pairs=asked, min_steps=1_500, **PAPER), count, torch.device(device)
        )
        == expected
    )


@pytest.mark.parametrize("targets", [0, 2])
def test_the_exported_encoder_agrees_with_the_network(targets):
    network = Network(5, [16, 8, 4], targets)
    inputs = np.random.default_rng(0).uniform(0, BINS, (50, 5)).astype(np.float32)
    inputs[:2] = [[0], [BINS]]
    expected = network(torch.from_numpy(inputs)).detach().numpy()
    np.testing.assert_allclose(network.export().embed(inputs), expected, atol=1e-5)


@pytest.mark.parametrize("device", ["cpu", GPU])
def test_training_parts_negative_pairs_from_positive_ones(device):
    held = pairs(500, 1)
    encoder = train(held, device).encoder
    distance = np.linalg.norm(encoder.embed(held[:, 0, :3]) - encoder.embed(held[:, 1, :3]), axis=1)
    assert ((distance < 0.5) == held[:, 0, -1]).mean() > 0.9


@pytest.mark.parametrize("device", ["cpu", GPU])
def test_resuming_gives_the_weights_of_an_unbroken_training(device):
    whole = train(pairs(200, 1), device, states := Checkpoints(), min_steps=60)
    resumed = train(pairs(200, 1), device, Checkpoints(states.saved[4]), min_steps=60)
    assert len(states.saved) > 5
    assert resumed.history == whole.history
    np.testing.assert_array_equal(resumed.encoder.weights[0], whole.encoder.weights[0])


def test_training_recovers_when_a_layer_falls_silent():
    train(held := pairs(500, 1), checkpoint=(states := Checkpoints()), min_steps=360)
    saved = torch.load(io.BytesIO(states.saved[0]))
    saved[0]["network"]["layers.1.bias"] -= 1_000
    torch.save(saved, silenced := io.BytesIO())

    history = train(held, checkpoint=Checkpoints(silenced.getvalue()), min_steps=360).history
    assert [at for at, check in enumerate(history) if check.collapsed] == [1]
    assert history[-1].validation_loss < history[1].validation_loss / 5


def test_training_stops_early_and_keeps_its_best_weights():
    held = pairs(500, 1, flipped=True)
    trained = train(held, patience=2)
    encoder, history = trained.encoder, trained.history
    ends = (torch.from_numpy(encoder.embed(held[:, side, :3])) for side in (0, 1))
    loss = contrastive(*ends, torch.from_numpy(held[:, 0, -1]), margin=1).item()
    assert history[-1].step < 240
    assert loss == pytest.approx(min(check.validation_loss for check in history), rel=1e-3)

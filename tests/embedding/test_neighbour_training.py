import numpy as np
import pytest
import torch

from personas.config import Training
from personas.embedding.encoder import BINS, Encoder
from personas.embedding.losses import crps
from personas.embedding.mining import BATCH_ROWS, BatchPlan, EncoderSpec, in_order
from personas.embedding.neighbour_training import Rows, train_on_neighbours
from personas.embedding.network import CurveNetwork, Curves
from personas.embedding.trainer import Runtime
from support import Checkpoints

SETTINGS = Training(layers=[16, 8], min_steps=80, learning_rate=0.01)
HAS_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=[pytest.mark.gpu, HAS_GPU])]


def grouped(seed, tag=None):
    """The first input gives a little of the target. The second names a group, which gives more."""
    rng = np.random.default_rng(seed)
    x, group = rng.uniform(0, BINS, 400), rng.integers(BINS, size=400)
    target = x / 24 + rng.normal(0, 2, BINS)[group]
    tags = [group if at == tag else np.arange(400) for at in range(2)]
    return np.column_stack([x, group, target, np.ones(400), *tags]).astype(np.float32)


def train(values, device="cpu", checkpoint=None):
    def draw(plan):
        members = plan.members(values[:, :2], np.arange(len(values)))
        yield values[in_order(members, plan.size)]

    rows = Rows(draw, len(values), values, values[:50], columns=2, score=crps)
    return train_on_neighbours(
        rows, [EncoderSpec([0])], SETTINGS, Runtime(torch.device(device), 0, checkpoint)
    )[0]


def test_the_score_by_hand():
    weights = torch.tensor([[0.5, 0.5, 0], [0, 0, 1], [0, 0, 1]])
    scores = crps(torch.tensor([0.0, 2, 5]), weights, torch.tensor([1.0, 5, 1]))
    assert scores.tolist() == [0.5, 0, 4]


def test_the_slope_of_the_score_is_that_of_its_definition():
    generator = torch.Generator().manual_seed(0)
    outcomes, truth = torch.randn(30, generator=generator).sort().values, torch.linspace(-3, 3, 4)
    logits = torch.randn(4, 30, generator=generator, requires_grad=True)
    weights = logits.softmax(dim=1)
    miss = (weights * (outcomes - truth[:, None]).abs()).sum(dim=1)
    spread = (weights @ (outcomes - outcomes[:, None]).abs() * weights).sum(dim=1)
    slopes = [
        torch.autograd.grad(scores.sum(), logits, retain_graph=True)[0]
        for scores in (crps(outcomes, weights, truth), miss - spread / 2)
    ]
    np.testing.assert_allclose(*slopes, atol=1e-6)


@pytest.mark.gpu
@HAS_GPU
def test_a_gpu_learns_what_the_processor_does():
    on_gpu, on_cpu = (train(grouped(0), device).history for device in ("cuda", "cpu"))
    assert [check.train_loss for check in on_gpu] == pytest.approx(
        [check.train_loss for check in on_cpu], rel=0.03
    )


def test_a_tilt_makes_the_high_quantiles_count_more():
    outcomes = torch.linspace(-1, 1, 200)
    weights = torch.full((2, 200), 1 / 200)
    truth = torch.tensor([0.8, -0.8])
    np.testing.assert_allclose(
        crps(outcomes, weights, truth, 1e-9), crps(outcomes, weights, truth), rtol=1e-4
    )
    high, low = crps(outcomes, weights, truth, 0.8).tolist()
    assert high == pytest.approx(crps(outcomes, weights, truth, -0.8)[1].item(), rel=1e-4)
    assert high != pytest.approx(low, rel=0.01)


def test_the_exported_encoder_agrees_with_the_network():
    network = CurveNetwork(Curves(5, 4, unseen=[1]), [16, 4])
    network.log_scale.data += 0.5
    inputs = np.random.default_rng(0).uniform(0, BINS, (50, 5)).astype(np.float32)
    expected = network(torch.from_numpy(inputs)).detach().numpy()
    np.testing.assert_allclose(network.export().embed(inputs), expected, atol=1e-4)
    np.testing.assert_allclose(
        network.export().embed(inputs * [1, 0, 1, 1, 1]), expected, atol=1e-4
    )


@pytest.mark.parametrize("tag", [0, 1])
def test_a_row_cannot_lean_on_those_that_share_a_tag(tag):
    open_book, hidden = (train(grouped(0, each)).history[-1].train_loss for each in (None, tag))
    assert hidden > 1.5 * open_book


@pytest.mark.parametrize("device", DEVICES)
def test_resuming_gives_the_weights_of_an_unbroken_training(device):
    whole = train(grouped(0), device, states := Checkpoints())
    resumed = train(grouped(0), device, Checkpoints(states.saved[0]))
    assert whole.history[1].train_loss < whole.history[0].train_loss
    assert [check.step for check in resumed.history] == [40, 80]
    np.testing.assert_allclose(
        resumed.encoder.shortcut, whole.encoder.shortcut, atol=0 if device == "cpu" else 1e-3
    )


def test_a_mined_batch_is_a_neighbourhood_and_a_random_one_is_not():
    rng = np.random.default_rng(0)
    inputs, keys = rng.integers(100, size=(20_000, 1)), np.arange(20_000)
    plan = BatchPlan.draw([Encoder([np.eye(1)], [np.zeros(1)])], inputs[:5_000], len(keys), 2, [0])
    members = plan.members(inputs, keys)
    batches = in_order(members, plan.size)
    assert [len(set(batch)) for batch in batches] == [BATCH_ROWS] * 4
    assert [np.ptp(inputs[batch]) < 10 for batch in batches] == [False, True] * 2
    assert len(set(batches[0]) & set(batches[2])) < BATCH_ROWS / 5
    assert len(members) < 1.5 * 4 * BATCH_ROWS

"""These use test doubles, so they show what is decided, and not that a GPU works."""

from functools import partial
from unittest.mock import Mock

import pytest
import torch
from pyspark import TaskContext

from personas import gpu
from personas.embedding.trainer import choose_device
from personas.errors import SettingsError
from personas.spark import udfs


@pytest.fixture(autouse=True)
def forgetting():
    caches = gpu.fault, gpu._warn_once
    for each in caches:
        each.cache_clear()
    yield
    for each in caches:
        each.cache_clear()


@pytest.fixture
def card(monkeypatch):
    def install(capability):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_80", "compute_120"])

    return install


def test_a_library_that_aborts_takes_only_its_trial_with_it(monkeypatch, caplog):
    aborts = "import os; os.write(2, b'CUDA driver version is insufficient'); os.abort()"
    monkeypatch.setitem(gpu._TRIALS, "FAISS", aborts)
    assert [gpu.is_usable("FAISS", "auto") for _ in range(2)] == [False, False]
    assert caplog.text.count("driver version is insufficient") == 1
    with pytest.raises(SettingsError, match=r"device is cuda.*driver version"):
        gpu.is_usable("FAISS", "cuda")


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
@pytest.mark.parametrize("library", ["PyTorch", "FAISS", "CatBoost"])
def test_a_machine_without_a_gpu_is_no_fault(library, caplog):
    assert not gpu.is_usable(library, "auto")
    assert (gpu.fault(library), caplog.text) == (gpu.ABSENT, "")


@pytest.mark.parametrize(
    ("capability", "device"),
    [((7, 0), "cpu"), ((7, 5), "cuda"), ((8, 6), "cuda"), ((9, 0), "cpu"), ((13, 0), "cuda")],
)
def test_a_card_is_chosen_only_if_the_wheel_has_kernels_for_it(card, caplog, capability, device):
    card(capability)
    assert choose_device("auto").type == device
    assert ("no kernels" in caplog.text) == (device == "cpu")


def test_under_cuda_a_card_without_kernels_is_an_error(card):
    card((7, 0))
    with pytest.raises(SettingsError, match=r"no kernels for compute capability 7\.0"):
        choose_device("cuda")


@pytest.mark.parametrize(
    ("device", "addresses", "expected"),
    [("auto", ["2"], 2), ("auto", [], None), ("cpu", ["2"], None), ("cuda", [], 0)],
)
def test_a_member_gets_the_gpu_of_its_task(card, monkeypatch, device, addresses, expected):
    card((8, 0))
    task = Mock(resources=lambda: {"gpu": Mock(addresses=addresses)} if addresses else {})
    monkeypatch.setattr(TaskContext, "get", lambda: task)
    fit = partial(gpu.lent_to_task, device, lambda _: gpu.on_lent_gpu("PyTorch", lambda at: at))
    assert list(udfs._without_stalls(partial(map, fit))([None])) == [expected]

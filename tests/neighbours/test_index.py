from unittest.mock import Mock

import faiss
import numpy as np
import pytest
from sklearn.neighbors import NearestNeighbors
from threadpoolctl import threadpool_limits

from personas import caps, gpu
from personas.config import IndexSettings
from personas.errors import SettingsError
from personas.neighbours import on_gpu
from personas.neighbours.index import NeighbourIndex, drop_graph
from personas.neighbours.indexing import build_index
from personas.neighbours.on_gpu import GpuSearch

VECTORS = np.random.default_rng(0).normal(size=(6_000, 8)).astype(np.float32)
QUERIES = np.random.default_rng(1).normal(size=(200, 8)).astype(np.float32)
PLANE = np.random.default_rng(2).normal(size=(30_000, 2)).astype(np.float32)
IVF = IndexSettings(exact_rows=0)


def true_recall(index, k, vectors=VECTORS):
    queries = QUERIES[:, : vectors.shape[1]]
    truth = NearestNeighbors(n_neighbors=k).fit(vectors).kneighbors(queries)[1]
    found = index.search(queries, k).positions
    return np.mean([len(set(a) & set(b)) / k for a, b in zip(truth, found, strict=True)])


def has_graph(index):
    return hasattr(faiss.downcast_index(index.quantizer), "hnsw")


@pytest.fixture
def reopened(tmp_path):
    def store_and_open(index, device="cpu"):
        (tmp_path / "index").write_bytes(index.to_bytes())
        return NeighbourIndex.open(str(tmp_path / "index"), device)

    return store_and_open


@pytest.fixture
def gpu_double(monkeypatch):
    """It shows the order of the calls, and not that a GPU accepts them."""
    to_gpu = Mock(side_effect=lambda *arguments: Mock(wraps=arguments[-1]))
    monkeypatch.setattr(gpu, "fault", lambda library: None)
    monkeypatch.setattr(faiss, "StandardGpuResources", Mock, raising=False)
    monkeypatch.setattr(faiss, "index_cpu_to_gpu", to_gpu, raising=False)
    gpu._warn_once.cache_clear()
    return to_gpu


def test_a_small_index_is_exact():
    index, facts = build_index(VECTORS, QUERIES, 16, IndexSettings(), "cpu")
    assert (facts["kind"], facts["recall"], true_recall(index, 16)) == ("exact", 1, 1)


@pytest.mark.parametrize(("vectors", "probes_few"), [(VECTORS, False), (PLANE, True)])
def test_a_large_index_meets_its_recall_after_being_stored(
    vectors, probes_few, reopened, monkeypatch
):
    monkeypatch.setattr(caps, "INDEXING_TASK_ROWS", 2_500)
    index, facts = build_index(vectors, QUERIES[:, : vectors.shape[1]], 16, IVF, "cpu")
    assert facts["kind"].startswith("IVF")
    assert 0.95 <= facts["recall"] < 1
    stored = reopened(index)
    assert has_graph(stored.index) == probes_few
    assert true_recall(stored, 16, vectors) == pytest.approx(facts["recall"], abs=0.002)


def test_an_index_does_not_depend_on_the_number_of_threads():
    def built_with(threads):
        with threadpool_limits(threads):
            return build_index(PLANE, QUERIES[:, :2], 16, IVF, "cpu")[0].to_bytes()

    assert built_with(1) == built_with(4)


def test_a_few_distinct_rows_are_each_found():
    index, facts = build_index(VECTORS[np.arange(6_000) % 3], VECTORS[:3], 16, IVF, "cpu")
    assert facts["recall"] == 1
    assert (index.search(VECTORS[:3], 16).positions % 3 == [[0], [1], [2]]).all()


def test_equal_rows_are_stored_only_as_often_as_a_search_can_return_them():
    crowded = np.vstack([np.zeros((3_000, 8), np.float32), VECTORS])
    index, _ = build_index(crowded, QUERIES, 16, IVF, "cpu")
    assert index.index.ntotal == 17 + len(VECTORS)
    found = index.search(crowded[[0, -1]], 16)
    assert set(found.positions[0]) <= set(range(17))
    assert found.positions[1, 0] == len(crowded) - 1


@pytest.mark.parametrize("with_graph", [True, False])
def test_every_neighbour_is_real(with_graph):
    index, _ = build_index(PLANE, QUERIES[:, :2], 1, IVF, "cpu")
    if not with_graph:
        drop_graph(index.index)
    assert has_graph(index.index) == with_graph
    assert index.search(QUERIES[:, :2], 3_000).positions.min() >= 0
    assert NeighbourIndex.exact(VECTORS[:5]).search(QUERIES, 128).positions.shape == (200, 5)


def test_distances_do_not_depend_on_the_batch():
    index, batch = NeighbourIndex.exact(VECTORS[:300]), np.tile(QUERIES, (100, 1))
    together = index.search(batch, 5).distances
    np.testing.assert_array_equal(together[:1], index.search(batch[:1], 5).distances)


def test_device_cpu_never_asks_for_a_gpu(monkeypatch, reopened):
    monkeypatch.setattr(gpu, "fault", asked := Mock())
    reopened(build_index(VECTORS, QUERIES, 16, IVF, "cpu")[0])
    assert not asked.called


def test_the_gpu_branch_fills_there_and_comes_back(monkeypatch, gpu_double):
    moves = []

    def move(direction):
        return lambda *arguments: moves.append((direction, arguments[-1].ntotal)) or arguments[-1]

    gpu_double.side_effect = move("to gpu")
    monkeypatch.setattr(faiss, "index_gpu_to_cpu", move("to cpu"), raising=False)
    assert build_index(VECTORS, QUERIES, 16, IVF, "auto")[1]["device"] == "cuda"
    assert moves == [("to gpu", 0), ("to cpu", len(VECTORS))]


def test_a_worker_with_a_gpu_searches_there_within_its_limit(gpu_double, reopened):
    index, _ = build_index(PLANE, QUERIES[:, :2], 16, IVF, "cpu")
    opened = reopened(index, "auto")
    assert (has_graph(opened.index), has_graph(gpu_double.call_args.args[-1])) == (True, False)
    assert true_recall(opened, 16, PLANE) >= 0.945
    assert opened.search(QUERIES[:, :2], 3_000).positions.min() >= 0
    assert [call.args[1] for call in opened.gpu_search.index.search.call_args_list] == [16]


def with_memory_for(queries, opened):
    def search(part, k):
        if len(part) > queries:
            raise RuntimeError("cudaMalloc error out of memory [2]")
        return opened.index.search(part, k)

    opened.gpu_search.index.search.side_effect = search
    return opened


@pytest.mark.parametrize(("queries", "lines"), [(300, 0), (0, 1)])
def test_a_search_that_lacks_memory_takes_smaller_parts_and_then_the_cpu(
    gpu_double, reopened, caplog, queries, lines
):
    index = NeighbourIndex.exact(VECTORS)
    opened = with_memory_for(queries, reopened(index, "auto"))
    for _ in range(2):
        found = opened.search(QUERIES, 16)
        np.testing.assert_array_equal(found.positions, index.search(QUERIES, 16).positions)
    assert caplog.text.count("FAISS works on the CPU") == lines


def test_under_cuda_a_lack_of_memory_is_an_error(gpu_double, reopened):
    opened = with_memory_for(0, reopened(NeighbourIndex.exact(VECTORS), "cuda"))
    with pytest.raises(SettingsError, match=r"device is cuda.*out of memory"):
        opened.search(QUERIES, 16)


def test_an_index_too_large_for_the_gpu_is_built_and_searched_on_the_cpu(gpu_double, reopened):
    gpu_double.side_effect = RuntimeError("out of memory")
    index, facts = build_index(VECTORS, QUERIES, 16, IVF, "auto")
    assert facts["device"] == "cpu"
    assert true_recall(reopened(index, "auto"), 16) >= 0.945


@pytest.mark.gpu
@pytest.mark.skipif(bool(gpu.fault("FAISS")), reason="needs a GPU")
@pytest.mark.parametrize("settings", [IndexSettings(), IVF])
def test_an_index_built_on_a_gpu_can_be_stored_and_searched_there(settings, reopened):
    index, facts = build_index(VECTORS, QUERIES, 16, settings, "cuda")
    assert facts["device"] == ("cuda" if settings == IVF else "cpu")  # an exact one is only a copy
    assert true_recall(reopened(index), 16) >= 0.945
    searched = reopened(index, "cuda")
    assert searched.gpu_search is not None
    assert true_recall(searched, 16) >= 0.945
    together = searched.search(np.tile(QUERIES, (30, 1)), 16)
    for row in range(20):
        alone = searched.search(QUERIES[row : row + 1], 16)
        for at in (row, 4_200 + row):
            np.testing.assert_array_equal(alone.positions[0], together.positions[at])
            np.testing.assert_array_equal(alone.distances[0], together.distances[at])


def test_a_search_uses_the_gpu_that_its_task_was_given(gpu_double, monkeypatch):
    monkeypatch.setattr(faiss, "index_gpu_to_cpu", lambda index: index, raising=False)
    with gpu.given(2):
        search = GpuSearch(on_gpu.to_gpu(NeighbourIndex.exact(VECTORS).index), "auto")
    for number in (2, 3):
        with gpu.given(number):
            search.search(QUERIES, 3)
    assert [call.args[1] for call in gpu_double.call_args_list] == [2, 3]


@pytest.mark.parametrize("settings", [IndexSettings(), IVF])
def test_an_extended_index_holds_the_old_rows_and_the_new_and_leaves_its_parent(settings, reopened):
    parent = reopened(build_index(VECTORS[:5_000], QUERIES, 16, settings, "cpu")[0])
    extended = parent.extended(VECTORS[5_000:], np.arange(5_000, 6_000))
    positions, embeddings = extended.entries()
    np.testing.assert_array_equal(embeddings[positions.argsort()], VECTORS)
    np.testing.assert_array_equal(extended.search(VECTORS, 1).positions[:, 0], np.arange(6_000))
    assert parent.index.ntotal == 5_000

"""Make Petastorm's batch reader work on a current pyarrow.

Petastorm was written for `pyarrow.filesystem`, `pyarrow.hdfs` and the old `ParquetDataset`, which
pyarrow has removed. This supplies the little of them that the reader uses. pyarrow's own classes
are untouched.
"""

import importlib
import importlib.util
import sys
from dataclasses import dataclass
from types import ModuleType, SimpleNamespace
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from fsspec.implementations.dirfs import DirFileSystem

_REMOVED = {"pyarrow.filesystem": "LocalFileSystem", "pyarrow.hdfs": "HadoopFileSystem"}
_PARQUET_USERS = ("reader", "arrow_reader_worker", "etl.dataset_metadata")


@dataclass(frozen=True)
class _Piece:
    path: str
    open_file_func: Any
    row_group: int = 0
    partition_keys: tuple[()] = ()

    def get_metadata(self) -> pq.FileMetaData:
        with self.open_file_func(self.path) as file:
            return pq.read_metadata(file)

    def read(self, columns: set[str], partitions: None) -> pa.Table:
        with self.open_file_func(self.path) as file:
            return pq.ParquetFile(file).read_row_group(self.row_group, sorted(columns))


class _Dataset:
    partitions = metadata = common_metadata = None

    def __init__(self, paths: list[str], filesystem: Any, **_legacy_options: Any) -> None:
        self.fs = filesystem
        self.paths = paths
        self.pieces = [_Piece(path, filesystem.open) for path in paths]


def make_batch_reader(filesystem: Any, folder: str, names: list[str], **options: Any) -> Any:
    """Call `petastorm.make_batch_reader` on plain Parquet files of numeric columns."""
    for name, member in _REMOVED.items():
        if name not in sys.modules and importlib.util.find_spec(name) is None:
            sys.modules[name] = ModuleType(name)
            setattr(sys.modules[name], member, type(member, (), {}))
    legacy = SimpleNamespace(ParquetDataset=_Dataset, ParquetDatasetPiece=_Piece)
    for name in _PARQUET_USERS:
        vars(importlib.import_module(f"petastorm.{name}"))["pq"] = legacy
    petastorm = importlib.import_module("petastorm")
    # Petastorm rewrites paths, and would take `bucket/key` for a local one. It spares `file:name`.
    inside, urls = DirFileSystem(folder, filesystem), [f"file:{name}" for name in names]
    return petastorm.make_batch_reader(urls, filesystem=inside, **options)

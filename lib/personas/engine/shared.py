"""Hand large objects to UDFs through the run's storage, which needs no broadcast variable."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Generic, TypeVar, cast

import cloudpickle  # also takes classes that were defined in a notebook

from personas.filesystem.files import StoredFile

T = TypeVar("T")


@dataclass(frozen=True)
class Shared(Generic[T]):
    """Refer to a stored object that each worker process loads once."""

    file: StoredFile
    loads: Callable[[bytes], Any] = pickle.loads

    @classmethod
    def create(cls, location: str, value: T) -> "Shared[T]":
        return cls(StoredFile.create(location, cloudpickle.dumps(value)))

    def get(self) -> T:
        return cast(T, _load(self.file, self.loads))

    def read(self) -> T:
        """Load a copy that no one else holds."""
        return cast(T, self.loads(self.file.read()))


@lru_cache(maxsize=4)
def _load(file: StoredFile, loads: Callable[[bytes], Any]) -> Any:
    return loads(file.read())

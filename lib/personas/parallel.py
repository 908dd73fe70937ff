"""Describe work that can run in parallel, whoever runs it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, Generic, TypeVar

T = TypeVar("T")

ParallelMap = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]  # like `map`


@dataclass(frozen=True)
class Fitting(Generic[T]):
    """Hold a model whose making is cut into independent fits."""

    fits: list[Callable[[], Any]]
    finish: Callable[[list[Any]], T] = itemgetter(0)  # from their results

    def here(self) -> T:
        return self.finish([fit() for fit in self.fits])

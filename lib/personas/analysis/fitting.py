"""A model whose making is cut into fits that can run side by side."""

from collections.abc import Callable
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, Generic, TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Fitting(Generic[T]):
    fits: list[Callable[[], Any]]
    finish: Callable[[list[Any]], T] = itemgetter(0)  # from their results

    def here(self) -> T:
        return self.finish([fit() for fit in self.fits])

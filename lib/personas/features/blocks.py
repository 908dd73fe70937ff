"""Define what the columns of a feature matrix hold."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Blocks:
    """Hold each kind of feature, by its positions in the matrix."""

    numbers: tuple[int, ...] = ()
    dates: tuple[int, ...] = ()  # with their calendar parts
    categories: dict[int, int] = field(default_factory=dict)  # each one's number of levels

    @property
    def width(self) -> int:
        return len(self.numbers) + len(self.dates) + len(self.categories)

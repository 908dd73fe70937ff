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

    def only(self, positions: list[int]) -> "Blocks":
        """Describe the matrix that has just these features, in this order."""
        places = dict(enumerate(positions)).items()
        return Blocks(
            tuple(new for new, old in places if old in self.numbers),
            tuple(new for new, old in places if old in self.dates),
            {new: self.categories[old] for new, old in places if old in self.categories},
        )

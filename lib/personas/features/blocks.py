"""Define what the columns of a feature matrix hold."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Blocks:
    """Hold each kind of feature, by its positions in the matrix."""

    numbers: tuple[int, ...] = ()
    dates: tuple[int, ...] = ()  # with their calendar parts
    categories: dict[int, int] = field(default_factory=dict)  # each one's number of levels
    # 1 where a number or the second of two classes must rise with the feature, and -1 to fall.
    directions: dict[int, int] = field(default_factory=dict)
    # For each number, the two values that are coded as 0 and 1.
    ranges: dict[int, tuple[float, float]] = field(default_factory=dict)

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
            {new: self.directions[old] for new, old in places if old in self.directions},
            {new: self.ranges[old] for new, old in places if old in self.ranges},
        )

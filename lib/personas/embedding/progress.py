"""Define what a training reports, and where it saves its state. Nothing here needs torch."""

from dataclasses import asdict, dataclass
from typing import Any, Protocol

from personas.embedding.encoder import Encoder


class Checkpoint(Protocol):
    def get(self) -> bytes | None: ...
    def put(self, content: bytes) -> None: ...


@dataclass(frozen=True)
class Check:
    """Hold the losses at the end of one round."""

    step: int
    train_loss: float
    validation_loss: float
    collapsed: bool = False  # every row had the same embedding

    def __str__(self) -> str:
        losses = f"loss {self.train_loss:.4f}, validation {self.validation_loss:.4f}"
        remedy = "; the embedding collapsed, so the best weights go on, more slowly"
        return f"step {self.step:,}: {losses}{remedy if self.collapsed else ''}"


@dataclass(frozen=True)
class Trained:
    """Hold an encoder with its best weights, and how its training went."""

    encoder: Encoder | None
    history: list[Check]
    device: str

    def facts(self) -> dict[str, Any]:
        return {
            "device": self.device,
            "steps": self.history[-1].step if self.history else 0,
            "history": list(map(asdict, self.history)),
        }

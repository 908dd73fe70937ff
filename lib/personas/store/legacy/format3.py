"""Complete a model of format 3. Its files are laid out as today's are."""

from dataclasses import replace

from personas.model.selector import Selector


def selector(stored: Selector) -> Selector:
    """It stored the labels, and not their range."""
    return replace(stored, novelty=stored.with_label_range().novelty)

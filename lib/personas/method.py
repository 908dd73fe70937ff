"""Estimators that were pickled in format 2 name modules under this one. Nothing else uses it."""

from personas.store import format2

format2.stand_in_for_modules()

"""Let a small tree split a category of many levels into sets, such as the airport zones.

A tree can only cut an order, and that of the alphabet means nothing. So the levels are put in the
order of their rows' profiles, half of which come from their neighbours in the learnt embedding.
"""

import numpy as np

from personas.features.encoding import level_codes

LevelOrders = dict[int, np.ndarray]  # by position: a place for empty, each level, and the rest

_FEWEST_ROWS = 20  # a level with fewer lies in the middle, with those that were never seen


def level_orders(features: np.ndarray, profiles: np.ndarray, levels: dict[int, int]) -> LevelOrders:
    """Order each category's levels along the direction in which their mean profiles differ most."""
    centred, orders = profiles - profiles.mean(axis=0), {}
    for at, count in levels.items():
        codes = level_codes(features[:, at], count)
        rows = np.bincount(codes, minlength=count + 2)[:, None]
        sums = np.column_stack([np.bincount(codes, each, count + 2) for each in centred.T])
        means = sums / (rows + _FEWEST_ROWS) * (rows >= _FEWEST_ROWS)
        direction = np.linalg.svd(means * np.sqrt(rows), full_matrices=False)[2][0]
        orders[at] = (means @ direction).astype(np.float32)
    return orders


def in_order(features: np.ndarray, orders: LevelOrders) -> np.ndarray:
    """Return the features with each of those categories replaced by its levels' places."""
    ordered = features.copy() if orders else features
    for at, places in orders.items():
        ordered[:, at] = places[level_codes(features[:, at], len(places) - 2)]
    return ordered

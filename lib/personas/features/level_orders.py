"""Put a category's levels in an order, so that one cut of a tree parts like levels from unlike.

A tree can only cut an order, and that of the alphabet means nothing.
"""

import numpy as np

from personas.features.encoding import level_codes

LevelOrders = dict[int, np.ndarray]  # by position: a place for empty, each level, and the rest


def level_orders(
    features: np.ndarray, profiles: np.ndarray, levels: dict[int, int], fewest_rows: int = 20
) -> LevelOrders:
    """Order each category's levels along the direction in which their mean profiles differ most.

    A level with too few rows lies in the middle, with those that were never seen.
    """
    centred, orders = profiles - profiles.mean(axis=0), {}
    for at, count in levels.items():
        codes = level_codes(features[:, at], count)
        rows = np.bincount(codes, minlength=count + 2)[:, None]
        sums = np.column_stack([np.bincount(codes, each, count + 2) for each in centred.T])
        means = sums / (rows + fewest_rows) * (rows >= fewest_rows)
        direction = np.linalg.svd(means * np.sqrt(rows), full_matrices=False)[2][0]
        orders[at] = (means @ direction).astype(np.float32)
    return orders


def in_order(features: np.ndarray, orders: LevelOrders) -> np.ndarray:
    """Return the features with each of those categories replaced by its levels' places."""
    ordered = features.copy() if orders else features
    for at, places in orders.items():
        ordered[:, at] = places[level_codes(features[:, at], len(places) - 2)]
    return ordered

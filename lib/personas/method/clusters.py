"""Personas: the groups into which the embedded train rows fall."""

import numpy as np
from sklearn.cluster import KMeans
from sklearn.metrics import silhouette_score

_SAMPLE_ROWS = 2_000
_MOST_PERSONAS = 8


def persona_centres(embeddings: np.ndarray, seed: int) -> np.ndarray:
    """k-means centres, largest group first, in the number with the best silhouette."""
    sample = embeddings[:: max(len(embeddings) // _SAMPLE_ROWS, 1)]
    most = min(_MOST_PERSONAS, len(np.unique(sample, axis=0)), len(sample) - 1)
    if most < 2:
        return sample[:1]
    fits = [KMeans(count, n_init=2, random_state=seed).fit(sample) for count in range(2, most + 1)]
    best = max(fits, key=lambda fit: silhouette_score(sample, fit.labels_))
    sizes = np.bincount(best.labels_, minlength=best.n_clusters)
    return np.asarray(best.cluster_centers_[np.argsort(-sizes, kind="stable")])

"""Brute-force twins of the fast routines, written from the definitions. Nothing here imports farflung."""

import numpy as np
from scipy.spatial.distance import cdist

TIE = 1 + 1e-9


def _lengths(vectors):
    """Euclidean lengths along the last axis, safe from overflow and underflow."""
    largest = np.abs(vectors).max(axis=-1, keepdims=True)
    return np.sqrt(((vectors / np.where(largest > 0, largest, 1)) ** 2).sum(axis=-1)) * largest[..., 0]


def distances(row, table, metric="euclidean"):
    row, table = np.asarray(row, float), np.asarray(table, float)
    if metric == "euclidean":
        return _lengths(table - row)
    if metric == "manhattan":
        return np.abs(table - row).sum(axis=1)
    if metric == "chebyshev":
        return np.abs(table - row).max(axis=1)
    if metric == "cosine":
        halved = ((table / _lengths(table)[:, None] - row / _lengths(row)) ** 2).sum(axis=1) / 2
        return np.where(halved > 1e-30, halved, 0)
    return np.where((table == row).all(axis=1), 0, cdist([row], table, metric)[0])


def others(row, table, count_self=False):
    """The numbers of the table's rows, less one exact copy of `row`."""
    copies = np.flatnonzero((table == row).all(axis=1))
    return np.delete(np.arange(len(table)), [] if count_self else copies[:1])


def weights(queries, table, k, aggregate="sum", metric="euclidean", count_self=False):
    scores = []
    for row in queries:
        nearest = np.sort(distances(row, table, metric)[others(row, table, count_self)])[:k]
        scores.append(np.inf if len(nearest) < k else nearest.cumsum()[-1] if aggregate == "sum" else nearest[-1])
    return np.array(scores)


def flags(scores, n):
    threshold = np.sort(scores)[-n]
    flagged = scores >= threshold
    return scores > threshold if flagged.sum() > len(scores) / 2 >= n else flagged

"""Brute-force twins of the fast routines, written from the definitions. Nothing here imports farflung."""

import numpy as np
from scipy.spatial.distance import cdist

TIE = 1 + 1e-9


def _lengths(vectors):
    """Euclidean lengths along the last axis, safe from overflow and underflow."""
    largest = np.abs(vectors).max(axis=-1, keepdims=True)
    return np.sqrt(((vectors / np.where(largest > 0, largest, 1)) ** 2).sum(axis=-1)) * largest[..., 0]


def distances(row, table, metric="euclidean", metric_params=None):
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
    if metric == "haversine":
        north, east = np.sin((table - row).T / 2) ** 2
        return 2 * np.arcsin(np.sqrt(np.clip(north + np.cos(row[0]) * np.cos(table[:, 0]) * east, 0, 1)))
    return np.where((table == row).all(axis=1), 0, cdist([row], table, metric, **(metric_params or {}))[0])


def others(row, table, count_self=False):
    """The numbers of the table's rows, less one exact copy of `row`."""
    copies = np.flatnonzero((table == row).all(axis=1))
    return np.delete(np.arange(len(table)), [] if count_self else copies[:1])


def weights(queries, table, k, aggregate="sum", metric="euclidean", count_self=False, metric_params=None):
    scores, combine = [], {"sum": lambda some: some.cumsum()[-1], "mean": np.mean, "median": np.median, "kth": max}
    for row in queries:
        nearest = np.sort(distances(row, table, metric, metric_params)[others(row, table, count_self)])[:k]
        scores.append(np.inf if len(nearest) < k else combine[aggregate](nearest))
    return np.array(scores)


def flags(scores, n):
    threshold = np.sort(scores)[-n]
    flagged = scores >= threshold
    return scores > threshold if flagged.sum() > len(scores) / 2 >= n else flagged


class Neighborhoods:
    """The neighbourhood methods for a table without piles. Rows are passed by value, training rows and new ones."""

    def __init__(self, table, k, metric="euclidean", bandwidth=None):
        self.table, self.k, self.metric, self._seen = np.asarray(table, float), k, metric, {}
        self.kd = np.array([self.look(row)[2] for row in self.table])
        self.bandwidth = bandwidth or np.median(self.kd)

    def look(self, row):
        """Its distances to all rows, the rows other than itself, its k-th distance, and its neighbours."""
        if (key := row.tobytes()) not in self._seen:
            lengths, rest = distances(row, self.table, self.metric), others(row, self.table)
            kd = np.sort(lengths[rest])[self.k - 1]
            self._seen[key] = lengths, rest, kd, rest[lengths[rest] <= kd * TIE]
        return self._seen[key]

    def near(self, row):
        return self.look(row)[3]

    def reverse(self, row):
        lengths, rest, _, _ = self.look(row)
        return rest[lengths[rest] <= self.kd[rest] * TIE]

    def of_training(self, function):
        if function.__name__ not in self._seen:
            self._seen[function.__name__] = np.array([function(row) for row in self.table])
        return self._seen[function.__name__]

    def kde(self, row, members):
        with np.errstate(over="ignore"):
            heights = np.exp(-((self.look(row)[0][members] / self.bandwidth) ** 2) / 2)
        return (1 + heights.sum()) / (len(members) + 1)

    def knn(self, row):
        return np.sort(self.look(row)[0][self.near(row)])[: self.k].sum()

    def dboutlier(self, row):
        return self.look(row)[2]

    def lrd(self, row):
        return 1 / np.maximum(self.kd, self.look(row)[0])[self.near(row)].mean()

    def lof(self, row):
        return self.of_training(self.lrd)[self.near(row)].mean() / self.lrd(row)

    def inflo(self, row):
        return self.look(row)[2] * (1 / self.kd[np.union1d(self.near(row), self.reverse(row))]).mean()

    def ldof(self, row):
        near = self.near(row)
        inner = sum(self.look(self.table[o])[0][near].sum() for o in near) / (len(near) * (len(near) - 1))
        return self.look(row)[0][near].mean() / inner if inner else np.nan

    def chaining(self, row):
        lengths = self.look(row)[0]
        left = sorted(self.near(row), key=lambda o: (lengths[o], *self.table[o]))
        links, average, r = lengths.copy(), 0, len(left)
        for i in range(1, r + 1):
            left.remove(nearest := min(left, key=links.__getitem__))
            average += 2 * (r + 1 - i) / (r * (r + 1)) * links[nearest]
            links = np.minimum(links, self.look(self.table[nearest])[0])
        return average

    def cof(self, row):
        return self.chaining(row) / self.of_training(self.chaining)[self.near(row)].mean()

    def extended(self, row):
        # By number, since a copy's own neighbours are the other copies.
        if "lists" not in self._seen:
            within = np.array([self.look(o)[0] for o in self.table]) <= self.kd[:, None] * TIE
            self._seen["lists"] = within & ~np.eye(len(self.table), dtype=bool)
        sharing = np.flatnonzero(self._seen["lists"][:, self.near(row)].any(axis=1))
        return np.intersect1d(self.look(row)[1], np.concatenate([self.near(row), self.reverse(row), sharing]))

    def extended_density(self, row):
        return self.kde(row, self.extended(row))

    def rdos(self, row):
        return self.of_training(self.extended_density)[self.extended(row)].mean() / self.extended_density(row)

    def density(self, row):
        return self.kde(row, self.near(row))

    def ddpos(self, row, scope="neighbors"):
        lengths, near = self.look(row)[0], self.near(row)
        denser = self.of_training(self.density) > self.density(row) * TIE
        counted = lengths[near[denser[near]]] if scope == "neighbors" else np.sort(lengths[denser])[: self.k]
        return (counted if len(counted) else lengths[near]).mean() / self.density(row)

    def scores(self, name, rows, **options):
        return np.array([getattr(self, name.lower())(row, **options) for row in np.asarray(rows, float)])


def ensemble(queries, table, k=20, metric="manhattan", rescale=True, seed=0):
    """The queries' scores, and the large sample's rows as they are in the table."""
    table, queries = np.asarray(table, float), np.asarray(queries, float)
    points, asked = (_rescaled(rows, table) if rescale else rows for rows in (table, queries))
    direction = np.random.default_rng(seed).normal(size=table.shape[1])
    drawn = _evenly(np.argsort((points * direction).sum(axis=1)), 4096)
    large, small = points[drawn], points[_evenly(drawn, 512)]
    oddness = weights(small, small, min(2 * k, len(small) // 2), metric=metric)
    small = small[oddness <= np.quantile(oddness, 0.9, method="nearest")]
    local_k, wide_k = (k + 1) // 2, min(2 * k, len(small) // 2)
    local = weights(large, large, local_k, metric=metric) / local_k

    def measure(row):
        rest = others(row, large)
        lengths = distances(row, large, metric)[rest]
        nearest = np.sort(lengths)[:local_k]
        wide = weights([row], small, wide_k, metric=metric)[0] / wide_k
        return nearest.mean() + 1.5 * wide, nearest.mean(), local[rest[lengths <= nearest[-1] * TIE]].mean()

    both, own, theirs = np.array([measure(row) for row in points]).T
    unit = np.quantile(both, 0.992, method="lower")
    bar = max(3, np.quantile(own / (theirs + unit / 200), 0.999))

    def score(both, own, theirs):
        ratio = own / (theirs + unit / 200)
        return max(both / unit, (ratio / bar) ** (1 / 8)) if ratio > bar else both / unit

    return np.array([score(*measure(row)) for row in asked]), table[drawn]


def _evenly(numbers, most):
    size = min(most, len(numbers))
    return numbers[[(2 * place + 1) * len(numbers) // (2 * size) for place in range(size)]]


def _rescaled(rows, table):
    gaps = np.abs(table - np.median(table, axis=0))
    caps = [np.quantile(gap[gap > 0], 0.95, method="lower") for gap in gaps.T]
    return (rows - np.median(table, axis=0)) / np.sqrt((np.minimum(gaps, caps) ** 2).mean(axis=0))


def thinned(scores, values, n):
    """The highest row of each of the `n` highest values, and how many more of its rows score as high as the last."""
    listed = {}
    for row in sorted(range(len(scores)), key=lambda row: -scores[row]):
        listed.setdefault(values[row], row)
    rows = list(listed.values())[:n]
    high = [value for value, score in zip(values, scores, strict=True) if score >= scores[rows[-1]]]
    return rows, [high.count(values[row]) - 1 for row in rows]

"""Which features might predict each other. Only these are tried, which keeps a wide table from going quadratic."""

import numpy as np

from farflung._util.arrays import Array, evenly_spaced
from farflung._util.jit import kernel
from farflung._util.threads import in_chunks
from farflung.encoding.learned.layout import LEVEL, UNKNOWN

_BLOCK = 256  # features are paired only within a run of this many
_MOST_PAIRED_CELLS = 1 << 29
_BINS, _FINE_BINS = 12, 1024
_MOST_CANDIDATES = 14
_LEAST_SHARE = 0.02


def _standardised(targets: Array) -> Array:
    """With 0 for a blank."""
    is_known = targets != UNKNOWN
    gaps = (targets - (targets * is_known).sum(axis=0) / np.maximum(is_known.sum(axis=0), 1)) * is_known
    return np.ascontiguousarray(gaps / (np.sqrt((gaps**2).sum(axis=0)) + 1e-30), np.float32)


@kernel
def _add_by_group(groups: Array, targets: Array, sums: Array) -> None:
    for row in range(len(groups)):
        group = groups[row]
        for column in range(targets.shape[1]):
            sums[group, column] += targets[row, column]


def _explained(groups: Array, targets: Array) -> Array:
    """The share of each target's variance that the groups account for, less what chance would give."""
    counts = np.bincount(groups)
    sums = np.zeros((len(counts), targets.shape[1]), np.float32)
    _add_by_group(groups, targets, sums)
    used, rows = int(np.count_nonzero(counts)), len(groups)
    shares = (sums**2 / np.maximum(counts, 1).astype(np.float32)[:, None]).sum(axis=0, dtype=np.float64)
    return 1 - (1 - shares) * (rows - 1) / max(rows - used, 1) - 4 * np.sqrt(2 * (used - 1)) / max(rows - used, 1)


def candidates(features: Array, ranks: Array, threads: int) -> list[tuple[float, Array]]:
    """For each feature, how well the best other one alone predicts it, and the others that may, best first."""
    count = len(features)
    ranks = ranks[evenly_spaced(len(ranks), _MOST_PAIRED_CELLS // (count * min(count, _BLOCK)))]
    is_level = features["kind"] == LEVEL
    # Each of a discrete number's values is a group, as a level is, since it may be a customer's number or a day.
    is_grouped = (features["is_discrete"] != 0) & (features["size"] < len(ranks) / 3)
    bins = np.select([is_level, is_grouped], [1, _FINE_BINS], _BINS)
    found = []
    for block in np.array_split(np.arange(count), -(-count // _BLOCK)):
        some = ranks[:, block].astype(np.float64)
        # A level's number follows its frequency. Its logarithm keeps the many rare ones from deciding.
        targets = _standardised(np.where(is_level[block], np.log(2 + some), some))
        groups = np.ascontiguousarray(np.floor(some * bins[block]).clip(-1).T, np.int64) + 1

        def job(start: int, stop: int, groups: Array = groups, targets: Array = targets) -> list[Array]:
            return [_explained(groups[source], targets) for source in range(start, stop)]

        shares = np.array([row for rows in in_chunks(job, len(block), threads, 16) for row in rows]).round(5)
        np.fill_diagonal(shares, -np.inf)
        shares[np.ptp(some, axis=0) == 0] = -np.inf
        for column in shares.T:
            best = np.argsort(-column, kind="stable")[:_MOST_CANDIDATES]
            best = best[np.isfinite(column[best]) & (column.max() > _LEAST_SHARE)]
            found.append((float(column.max()), block[best]))
    return found

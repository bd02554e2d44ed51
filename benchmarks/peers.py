"""The exact neighbour searches that farflung is measured against, each on all cores and at its best.

The trees get their queries in cKDTree's leaf order, which about halves their time on large tables. The dense
searches get float32, and for cosine, rows of length 1. Converting and reordering are not timed.
"""

import importlib.util
from dataclasses import dataclass

import numpy as np
from harness import CORES, best_time

MINKOWSKI = {"euclidean": 2, "manhattan": 1, "chebyshev": np.inf}


def ckdtree(table, k, metric):
    from scipy.spatial import cKDTree

    tree = cKDTree(table, leafsize=32, balanced_tree=False, compact_nodes=False)
    return lambda queries: tree.query(queries, k, p=MINKOWSKI[metric], workers=CORES)[0], tree.indices


def pykdtree(table, k, metric):
    from pykdtree.kdtree import KDTree

    tree = KDTree(table, leafsize=32)
    return lambda queries: tree.query(queries, k)[0], None


def _scikit(module, algorithm):
    def build(table, k, metric):
        model = importlib.import_module(module).NearestNeighbors(
            n_neighbors=k, algorithm=algorithm, metric=metric, n_jobs=CORES
        )
        model.fit(table)
        return lambda queries: model.kneighbors(queries)[0], None

    return build


def faiss(table, k, metric):
    import faiss

    kind = {"euclidean": faiss.METRIC_L2, "manhattan": faiss.METRIC_L1, "chebyshev": faiss.METRIC_Linf}[metric]
    index = faiss.IndexFlat(table.shape[1], kind)
    index.add(table)
    return lambda queries: np.maximum(index.search(queries, k)[0], 0) ** (0.5 if metric == "euclidean" else 1), None


def _entrants(table, metric):
    """Name, builder and the type of its input. The likely winner goes first, so the others can give up early."""
    has_intelex = importlib.util.find_spec("sklearnex") is not None
    trees = [
        ("cKDTree", ckdtree, np.float64),
        ("scikit-learn tree", _scikit("sklearn.neighbors", "kd_tree"), np.float64),
    ]
    dense = [("faiss", faiss, np.float32), ("scikit-learn", _scikit("sklearn.neighbors", "brute"), np.float32)]
    if metric == "euclidean":
        trees.insert(1, ("pykdtree", pykdtree, table.dtype))
        trees += [("intelex tree", _scikit("sklearnex.neighbors", "kd_tree"), np.float64)] * has_intelex
    dense = [("intelex", _scikit("sklearnex.neighbors", "brute"), np.float32)] * has_intelex + dense
    if table.shape[1] <= 4:
        return trees if len(table) <= 1_000_000 else [tree for tree in trees if tree[1] in (ckdtree, pykdtree)]
    return trees + dense if table.shape[1] <= 10 else dense + trees[:2] if table.shape[1] <= 64 else dense


@dataclass
class Timing:
    name: str
    seconds: float
    sampled: bool


def _time_queries(search, queries, give_up):
    """Seconds for all queries, from a growing sample of stretches of them if all would take too long."""
    count = 256
    while True:
        starts = np.linspace(0, len(queries) - count // 32, 32).astype(int)
        whole = count >= len(queries)
        sample = queries if whole else queries[(starts[:, None] + np.arange(count // 32)).ravel()]
        taken, _ = best_time(lambda: search(sample), budget=1 if whole else 0.03, settle=count == 256)
        estimate = taken * len(queries) / len(sample)
        if whole or (taken > 0.15 and estimate > 2.5 * give_up) or (taken > 0.6 and estimate > 3):
            return estimate, not whole
        count = len(queries) if estimate < min(3, 1.5 * give_up) else count * 4


def fastest_peers(table, new, k, metric, agrees):
    """The fastest peer at finding all rows' neighbours, and at a batch of new rows'.

    A peer takes part if `agrees(name, distances)` for the first 20 rows' k + 1 smallest distances.
    """
    is_cosine = metric == "cosine"
    if is_cosine:
        table, new = (rows / np.linalg.norm(rows, axis=1, keepdims=True) for rows in (table, new))
        metric = "euclidean"
    all_rows = batch = Timing("", np.inf, False)
    leaf_order = None
    for name, build, dtype in _entrants(table, metric):
        rows, queries = table.astype(dtype), new.astype(dtype)
        build(rows[:500], k + 1, metric)[0](rows[:10])
        built, (search, order) = best_time(lambda: build(rows, k + 1, metric), budget=0.2)
        if not agrees(name, search(rows[:20]) ** 2 / 2 if is_cosine else search(rows[:20])):
            continue
        leaf_order = leaf_order if order is None else order
        taken, sampled = _time_queries(search, rows if leaf_order is None else rows[leaf_order], all_rows.seconds)
        if built + taken < all_rows.seconds:
            all_rows = Timing(name, built + taken, sampled)
        if taken * len(queries) / len(rows) < 2 * batch.seconds:
            taken, sampled = _time_queries(search, queries, batch.seconds)
            batch = min(batch, Timing(name, taken, sampled), key=lambda timing: timing.seconds)
    return all_rows, batch

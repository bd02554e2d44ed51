"""The searches for every row at once, the glances and the filter's far cases equal a brute force."""

import naive
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from tables import FAST_METRICS, SHAPES, table
from test_exactness import assert_close

import farflung
from farflung.methods.knn import KNN
from farflung.search import FromTable, Neighborhoods
from farflung.search.tree import calls, join


@pytest.fixture
def walked(monkeypatch):
    """How many queries each call of the walk has been given."""
    counts, walk = [], calls.walk

    def counting(*arguments):
        counts.append(len(arguments[4].leaves))
        walk(*arguments)

    monkeypatch.setattr(calls, "walk", counting)
    return counts


def check_every_row(X, k, metric="euclidean"):
    """The scores equal a brute force's, and the lists those of the same rows given as new ones."""
    some = np.arange(0, len(X), 1 + len(X) // 60)
    scores = farflung.KNN(k, metric=metric).fit(X).scores_
    assert_close(scores[some], naive.weights(X[some], X, k, metric=metric), metric)
    index = KNN(k, metric=metric).index(X)
    assert_array_equal(scores, index.knn_scores(FromTable(X), KNN().knn_score(k)))
    return index


def edges_of(parts):
    lists = Neighborhoods.joined(parts)
    edges = np.column_stack([lists.per_edge(lists.queries), lists.positions, lists.distances, lists.copies])
    return edges[np.lexsort(edges.T[1::-1])]


@pytest.mark.parametrize("metric", FAST_METRICS)
@pytest.mark.parametrize("shape", SHAPES)
def test_the_join_on_every_shape(shape, metric, monkeypatch):
    monkeypatch.setattr(join._Join, "pays", lambda *_: True)
    check_every_row(table(shape, 9000 if shape == "copies" else 2300, 37), 6, metric)


@pytest.mark.parametrize("ties", [False, True])
@pytest.mark.parametrize("shape", ["gaussian", "copies", "grid", "decimal grid", "heavy tails", "one 1e30"])
@pytest.mark.parametrize(
    ("rows", "columns", "k"), [(3000, 2, 9), (2000, 4, 70), (11000, 9, 5), (12000, 24, 9), (4000, 130, 40)]
)
def test_all_rows_at_once_get_the_lists_that_each_gets_alone(shape, rows, columns, k, ties):
    index = KNN(k).index(table(shape, rows, columns))
    queries = index.all_positions()
    alone = index.nearest(index.as_table(queries.positions), k, ties=ties)
    assert_array_equal(edges_of(index.nearest(queries, k, ties=ties)), edges_of(alone))


@pytest.mark.parametrize("metric", FAST_METRICS)
@pytest.mark.parametrize("columns", [3, 64])
def test_few_rows_of_an_ordinary_table_are_left_to_the_walk(columns, metric, walked):
    farflung.KNN(metric=metric).fit(table("gaussian", 4000, columns))
    assert sum(walked) < 200


def test_tight_clusters_and_wild_rows_among_ordinary_ones_are_left_to_the_walk(walked):
    X = table("gaussian", 6000, 48)
    X[:900] = 2 * X[-1] + 1e-5 * X[:900]
    X[900:904] *= [[1e3], [1e9], [1e17], [1e40]]
    farflung.KNN(10).fit(X)
    assert 900 <= sum(walked) < 3000
    check_every_row(X, 10)


def test_pairs_that_find_no_room_leave_both_their_rows_to_the_walk(monkeypatch):
    plan = join._Join.__init__

    def with_little_room(self, *arguments):
        plan(self, *arguments)
        self.room //= 8

    monkeypatch.setattr(join._Join, "__init__", with_little_room)
    check_every_row(table("gaussian", 3000, 40), 10)


@pytest.mark.parametrize("metric", FAST_METRICS)
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    ("columns", "k", "aggregate"), [(2, 5, "sum"), (7, 140, "kth"), (20, 9, "sum"), (70, 3, "kth")]
)
def test_a_glance_bounds_every_score_from_above(shape, metric, columns, k, aggregate):
    X, method = table(shape, 900, columns), KNN(k, metric=metric, aggregate=aggregate)
    index, knn = method.index(X), method.knn_score(k)
    everything = index.all_positions()
    bounds, scores = index.rough_bounds(everything.positions, knn, 0), index.knn_scores(everything, knn)
    assert (bounds >= scores).all()
    assert shape != "gaussian" or np.median(bounds / scores) < 3


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
@pytest.mark.parametrize("wild", [1, 1e20, 1e250])
def test_a_tree_that_cuts_along_the_main_axes(metric, wild):
    random = np.random.default_rng(0)
    X = random.normal(size=(8500, 4)) @ random.normal(size=(4, 30)) + 0.05 * random.normal(size=(8500, 30))
    X[::97] *= wild
    X[1::2][:500] = X[::2][:500]
    index = check_every_row(X, 4, metric)
    assert index._axes is not None and len(index.distinct) == 8000


@pytest.mark.parametrize("factor", [2, 30, 1e4, 1e9])
@pytest.mark.parametrize("columns", [13, 200])
def test_queries_far_from_a_wide_table(columns, factor):
    X, Q = table("gaussian", 1500, columns), table("gaussian", 80, columns, seed=1) * factor
    assert_close(farflung.KNN(5).fit(X).outlier_score(Q), naive.weights(Q, X, 5), "euclidean")


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize("columns", [2, 9, 40])
@pytest.mark.parametrize(
    ("share", "factor"), [(2 / 3, 1e-30), (1 / 3, 1e-30), (1 / 2, 1e-200), (1 / 2, 1e-12), (2 / 3, 1e-7)]
)
def test_a_table_of_two_scales(share, factor, columns, metric):
    X = table("gaussian", 2500, columns)
    X[np.random.default_rng(1).random(len(X)) < share] *= factor
    check_every_row(X, 5, metric)


@pytest.mark.parametrize("spread", [1e-6, 1e-9])
def test_the_lists_of_queries_beside_a_pile_that_the_filter_cannot_tell_apart(spread):
    X, Q = table("gaussian", 3000, 40) * spread, table("gaussian", 50, 40, seed=1)
    distances = np.array([naive.distances(query, X) for query in Q])
    is_near = distances <= np.sort(distances)[:, 4:5] * (1 + 1e-9)
    index = KNN(5).index(X)
    edges = edges_of(index.nearest(FromTable(Q), 5))[:, :2].astype(int)
    assert sorted(zip(edges[:, 0], index.distinct.first[edges[:, 1]], strict=True)) == [
        *map(tuple, np.argwhere(is_near))
    ]
    assert_array_equal(farflung.KNN(5).fit(X).kneighbors(Q)[1], np.argsort(distances)[:, :5])


@pytest.mark.parametrize("columns", [3, 40])
def test_rows_that_are_all_parallel(columns):
    X = np.random.default_rng(0).uniform(1, 9, (2500, 1)) * table("gaussian", 1, columns)
    X[:3] = table("gaussian", 3, columns, seed=1)
    check_every_row(X, 5, "cosine")
    assert np.count_nonzero(farflung.KNN(5, metric="cosine").fit(X).scores_) == 3


def test_parallel_rows_all_tie_and_the_earliest_come_first():
    X = np.array([0.3, 0.7, 1.1]) * np.random.default_rng(0).uniform(1, 2, (400, 1))
    assert farflung.KNN(5, metric="cosine").fit(X).kneighbors(X[:1])[1].tolist() == [[0, 1, 2, 3, 4]]
    index = KNN(5, metric="cosine").index(X)
    assert (Neighborhoods.joined(index.nearest(index.all_positions(), 5)).sizes() == len(X) - 1).all()

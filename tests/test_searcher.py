"""The least that a searcher must write is enough for every method, and a graph needs no searcher at all."""

import re
from pathlib import Path

import naive
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from tables import table

import farflung
from farflung._util.kernel_cache import kernel_sources
from farflung.methods import method_named
from farflung.methods.graph import Graph
from farflung.search import AtPositions, DistinctRows, FromTable, KnnScore, Neighborhoods, Searcher, metric_for

K = 6
FROM_LISTS = [(name, {}) for name in ("knn", "db-outlier", "lof", "inflo", "ddpos")]
NEEDING_MORE = [("ldof", {}), ("cof", {}), ("rdos", {}), ("ddpos", {"scope": "all"})]


def distinct_rows(X):
    return DistinctRows.from_labels(np.unique(X, axis=0, return_inverse=True)[1])


def one_list(number, distances, copies, k, ties):
    order = np.argsort(distances, kind="stable")
    order = order[copies[order] > 0]
    kept = np.searchsorted(copies[order].cumsum(), k) + 1
    if ties and kept < len(order):
        kept = np.count_nonzero(distances[order] <= distances[order[kept - 1]] * naive.TIE)
    order = order[:kept]
    offsets = np.array([0, len(order)])
    return Neighborhoods(np.array([number]), offsets, order.astype(np.int32), distances[order], copies[order])


class Toy(Searcher):
    """Only what the protocol requires."""

    def arrange(self):
        return distinct_rows(self.rows)

    def search(self, queries, spec, constraint=None):
        points, parts = self.rows[self.distinct.first], []
        for number, row in enumerate(self.rows_of(queries, np.arange(len(queries)))):
            distances = naive.distances(row, points)
            copies = self.distinct.counts - (spec.skip_copy & (points == row).all(axis=1))
            if constraint is not None:
                copies[constraint.excludes([number], np.arange(len(points)), distances[None])[0]] = 0
            parts.append(one_list(number, distances, copies, spec.k, spec.ties))
        return [Neighborhoods.joined(parts)] if parts else []


class MeasuringToy(Toy):
    def distances(self, table, positions):
        return np.array([naive.distances(row, self.rows[self.distinct.first[positions]]) for row in table])


def toy(kind, X):
    return kind(X, metric_for("euclidean", None, X), threads=1)


def grid(rows=90, seed=0):
    """Full of ties and copies, but with no pile."""
    return np.random.default_rng(seed).integers(9, size=(rows, 2)).astype(float)


def with_pile():
    return np.vstack([table("gaussian", 60, 3), np.ones((3 * K, 3))])


def graph_alone(X, k):
    distinct = distinct_rows(X)
    points = X[distinct.first]
    lists = [
        one_list(number, naive.distances(row, points), distinct.counts - (points == row).all(axis=1), k, ties=True)
        for number, row in enumerate(points)
    ]
    return Graph(distinct, k, [Neighborhoods.joined(lists)])


def expected(name, options, X, rows):
    return naive.Neighborhoods(X, K).scores(name.replace("-", ""), rows, **options)


@pytest.mark.parametrize(("name", "options"), FROM_LISTS + NEEDING_MORE)
@pytest.mark.parametrize(
    ("X", "Q"), [(table("gaussian", 90, 3), table("gaussian", 9, 3, seed=1)), (grid(), grid(12, seed=1))]
)
def test_a_toy_searcher_gives_every_method_its_scores(name, options, X, Q):
    method = method_named(name)(n_neighbors=K, n_outliers=5, **options)
    searcher = toy(MeasuringToy if name in ("ldof", "cof", "rdos") else Toy, X)
    learned = method.learn(searcher)
    assert_allclose(learned.scores, expected(name, options, X, X), rtol=1e-9)
    assert_allclose(method.scorer(searcher, learned)(Q, 0.0), expected(name, options, X, Q), rtol=1e-9)
    assert_array_equal(method.ranking(searcher).top.indices, np.argsort(-learned.scores, kind="stable")[:5])


@pytest.mark.parametrize(("name", "options"), FROM_LISTS + NEEDING_MORE)
def test_a_toy_searcher_treats_piles_as_the_tree_does(name, options):
    X, method = with_pile(), method_named(name)(n_neighbors=K, **options)
    assert_allclose(method.learn(toy(MeasuringToy, X)).scores, method.learn(method.index(X)).scores, rtol=1e-9)


@pytest.mark.parametrize("kind", ["robust", "minimal"])
def test_a_toy_searcher_builds_a_solving_set(kind):
    X = table("gaussian", 400, 2)
    method = method_named("solving-set")(n_neighbors=4, n_outliers=8, kind=kind, max_extra_alarms=None)
    learned = method.learn(toy(Toy, X))
    flagged = naive.weights(X, X[learned.support], 4) >= learned.cut.lowest_flagged
    assert len(learned.support) < len(X) / 2
    assert_array_equal(flagged, naive.flags(naive.weights(X, X, 4), 8))


@pytest.mark.parametrize("name", ["ldof", "cof", "rdos"])
def test_a_searcher_that_cannot_measure_says_so(name):
    with pytest.raises(farflung.InputError, match="distances between a row's neighbours"):
        method_named(name)(n_neighbors=K).learn(toy(Toy, grid()))


@pytest.mark.parametrize("metric", ["euclidean", "canberra"])
def test_each_kind_of_query_finds_the_same(metric):
    X, knn = table("copies", 300, 3), KnnScore(K)
    searcher = method_named("knn")(metric=metric).index(X)
    positions = np.arange(0, len(searcher.distinct), 3)
    rows = X[searcher.distinct.first[positions]]
    for queries in (AtPositions(positions), FromTable(rows), searcher.as_table(positions)):
        assert_allclose(searcher.knn_scores(queries, knn), naive.weights(rows, X, K, metric=metric), rtol=1e-9)


def test_distinct_rows_from_labels():
    distinct = DistinctRows.from_labels(np.array([7, 3, 7, 9, 3, 7]))
    assert (distinct.first.tolist(), distinct.counts.tolist()) == ([1, 0, 3], [2, 3, 1])
    assert distinct.by_row(np.array([3, 7, 9])).tolist() == [7, 3, 7, 9, 3, 7]
    assert distinct.rows_at(np.array([1, 2]), most=np.array([2, 1]))[0].tolist() == [0, 2, 3]


@pytest.mark.parametrize(("name", "options"), FROM_LISTS)
@pytest.mark.parametrize("X", [table("gaussian", 90, 3), grid()])
def test_a_graph_without_a_searcher_is_scored(name, options, X):
    graph = graph_alone(X, 2 * K).narrowed(K)
    scores = method_named(name)(n_neighbors=K, **options).score_graph(graph)
    assert_allclose(graph.distinct.by_row(scores), expected(name, options, X, X), rtol=1e-9)


@pytest.mark.parametrize(("name", "options"), [*NEEDING_MORE, ("ensemble", {})])
def test_a_method_that_needs_more_than_the_graph_says_so(name, options):
    with pytest.raises(farflung.InputError, match=f"^{name} .*a neighbour graph does not hold"):
        method_named(name)(n_neighbors=K, **options).score_graph(graph_alone(grid(), K))


def test_the_spacing_of_a_pile_needs_more_than_the_graph():
    with pytest.raises(farflung.InputError, match=f"{K} or more copies needs distances"):
        method_named("lof")(n_neighbors=K).score_graph(graph_alone(with_pile(), K))


def test_the_cache_is_named_after_every_kernel_and_no_unrelated_source():
    package, compiled = Path(farflung.__file__).parent, re.compile(r"^\s*@(kernel|inline|intrinsic)\b", re.MULTILINE)
    holding = {path for path in package.rglob("*.py") if compiled.search(path.read_text("utf-8"))}
    searching, learning = (set(kernel_sources(package / path)) for path in ("methods/local/cof.py", "encoding/learned"))
    assert package / "methods/local/cof.py" in holding
    assert holding | {package / "search/tolerances.py", package / "encoding/learned/layout.py"} <= searching | learning
    assert {path.relative_to(package).parts[0] for path in searching} == {"search", "methods", "_util"}
    assert all("farflung.search" not in path.read_text("utf-8") for path in learning)

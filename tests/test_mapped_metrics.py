"""Haversine, Mahalanobis and `seuclidean` go through the tree, and equal a brute force."""

import naive
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist, cityblock
from sklearn.neighbors import NearestNeighbors
from tables import SHAPES, table
from test_exactness import check
from test_neighborhood_methods import METHODS, without_piles

import farflung

SPREAD = {"V": np.array([0.5, 3.0, 1e4])}
TILT = {"VI": np.array([[2.0, 0.7, 0.1], [0.7, 1.0, -0.3], [0.1, -0.3, 5.0]])}


def places(shape, rows, seed=0):
    random = np.random.default_rng(seed)
    globe = np.column_stack([np.arcsin(random.uniform(-1, 1, rows)), random.uniform(-np.pi, np.pi, rows)])
    return {
        "globe": globe,
        "a doorstep": 0.9 + 1e-9 * random.normal(size=(rows, 2)),
        "closer than the map can tell": np.array([1e-3, 2.0]) + 2e-17 * random.normal(size=(rows, 2)) * [1, 40],
        "date line": np.column_stack([globe[:, 0] / 50, (globe[:, 1] / 50) % (2 * np.pi) - np.pi]),
        "pole": np.column_stack([np.pi / 2 - random.integers(4, size=rows) / 100, globe[:, 1]]),
        "grid": np.radians(random.integers(-9, 9, (rows, 2)) * [10, 20]),
        "copies": globe[(rows / 4 * random.random(rows) ** 3).astype(int)],
        "float32": globe.astype(np.float32),
    }[shape]


@pytest.mark.parametrize("aggregate", ["sum", "median"])
@pytest.mark.parametrize(
    "shape", ["globe", "a doorstep", "closer than the map can tell", "date line", "pole", "grid", "copies", "float32"]
)
@pytest.mark.parametrize(("rows", "k"), [(1500, 8), (12, 11)])
def test_haversine(shape, rows, k, aggregate):
    check(places(shape, rows), places(shape, 20, seed=1), k, 10, metric="haversine", aggregate=aggregate)


def test_haversine_is_scikit_learns():
    X = places("globe", 500)
    theirs = NearestNeighbors(n_neighbors=5, metric="haversine").fit(X).kneighbors()
    ours = farflung.KNN(5, metric="haversine").fit(X).kneighbors()
    assert_allclose(ours[0], theirs[0], rtol=1e-9)
    assert_array_equal(ours[1], theirs[1])


@pytest.mark.parametrize("shape", sorted(SHAPES.keys() - {"one 1e299", "every scale"}))  # SciPy overflows on those
@pytest.mark.parametrize(("metric", "params"), [("seuclidean", SPREAD), ("mahalanobis", TILT)])
def test_linear_maps(shape, metric, params):
    check(table(shape, 700, 3), table(shape, 20, 3, seed=1), 7, 15, metric=metric, metric_params=params)


@pytest.mark.parametrize(("name", "options"), METHODS)
@pytest.mark.parametrize("shape", ["globe", "copies"])
def test_every_method_on_the_sphere(name, options, shape):
    X, Q = without_piles(places(shape, 120), 5), places("globe", 8, seed=1)
    twin, model = naive.Neighborhoods(X, 5, "haversine"), getattr(farflung, name)(5, metric="haversine", **options)
    assert_allclose(model.fit(X).scores_, twin.scores(name, X, **options), rtol=1e-9)
    assert_allclose(model.outlier_score(Q), twin.scores(name, Q, **options), rtol=1e-9)
    assert_array_equal(model.outlier_score(X), model.scores_)


@pytest.mark.parametrize(("name", "options"), [*METHODS, ("Ensemble", {"rescale": False})])
def test_piles_under_a_map_that_changes_nothing(name, options):
    X, estimator = table("copies", 300, 3), getattr(farflung, name)
    mapped = estimator(4, metric="seuclidean", metric_params={"V": np.ones(3)}, **options).fit(X)
    assert_allclose(mapped.scores_, estimator(4, metric="euclidean", **options).fit(X).scores_, rtol=1e-9)


def test_a_solving_set_on_the_sphere_is_saved(tmp_path):
    X = table("gaussian", 1500, 2) / 5
    farflung.SolvingSet(5, n_outliers=9, metric="haversine", kind="minimal").fit(X).save(tmp_path / "m")
    model = farflung.load(tmp_path / "m")
    assert len(model.support_) < 500
    assert_array_equal(model.predict(X) < 0, naive.flags(naive.weights(X, X, 5, metric="haversine"), 9))


def test_a_covariance_serves_as_its_inverse_does():
    X, covariance = table("gaussian", 200, 3), {"V": np.linalg.inv(TILT["VI"])}
    scores = [farflung.KNN(metric="mahalanobis", metric_params=given).fit(X).scores_ for given in (covariance, TILT)]
    assert_allclose(*scores, rtol=1e-9)


@pytest.mark.parametrize("metric", ["seuclidean", "mahalanobis"])
def test_units_and_constant_columns_change_nothing(metric):
    X = table("gaussian", 200, 3)
    odd = np.column_stack([X * [1e-9, 1, 1e9], np.full(200, 0.1)])
    assert_allclose(*(farflung.KNN(metric=metric).fit(rows).scores_ for rows in (X, odd)), rtol=1e-9)


@pytest.mark.parametrize("p", [1, 2, 3, np.inf])
def test_minkowskis_power(p, tmp_path):
    X = table("gaussian", 100, 3)
    expected = np.sort(cdist(X, X, "minkowski", p=p))[:, 1:5].sum(axis=1)
    farflung.KNN(4, p=p).fit(X).save(tmp_path / "m")
    assert_allclose(farflung.load(tmp_path / "m").outlier_score(X), expected, rtol=1e-9)
    assert_allclose(farflung.neighbors(X, 4, metric="minkowski", p=p).scores(), expected, rtol=1e-9)
    assert_allclose(farflung.top_outliers(X, 1, 4, p=p).threshold, expected.max(), rtol=1e-9)


@pytest.mark.parametrize("function", [cityblock, lambda a, b: np.abs(a - b).sum(), lambda a, b: sum(abs(a - b))])
@pytest.mark.parametrize("columns", [2, 3, 5])
def test_a_metric_function_of_two_rows(function, columns):
    X = table("copies", 40, columns)
    assert_allclose(farflung.KNN(3, metric=function).fit(X).scores_, naive.weights(X, X, 3, metric="manhattan"))


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        (np.degrees(places("globe", 30)), {"metric": "haversine"}, "row 0 .* radians"),
        (np.zeros((30, 3)), {"metric": "haversine"}, "two columns"),
        (np.eye(30, 2), {"metric": "mahalanobis", "metric_params": TILT}, r"shape \(2, 2\)"),
        (np.eye(30, 3), {"metric": "mahalanobis", "metric_params": {"VI": -np.eye(3)}}, "not positive"),
        (np.eye(30, 3), {"metric": "seuclidean", "metric_params": {"V": [1, 0, 1]}}, "above 0"),
        (np.eye(30, 3), {"metric": "cosine", "p": 3}, "does not apply"),
        (np.eye(30, 3), {"metric": lambda a, b: a - b}, r"takes two rows.* shape \(3,\) for two rows"),
    ],
)
def test_what_cannot_be_measured_is_named(X, options, message):
    with pytest.raises(farflung.InputError, match=message):
        farflung.KNN(**options).fit(X)

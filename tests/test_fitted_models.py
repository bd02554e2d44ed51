"""What a fitted model can be asked besides scores: neighbours, novel rows, and another cut."""

import naive
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.neighbors import LocalOutlierFactor
from tables import table
from test_neighborhood_methods import METHODS

import farflung
from farflung.api.estimators import ESTIMATORS

X, Q = table("gaussian", 300, 3), 1.5 * table("gaussian", 60, 3, seed=1)
WITH_SCORES = [estimator for estimator in ESTIMATORS.values() if estimator is not farflung.SolvingSet]


@pytest.mark.parametrize("estimator", ESTIMATORS.values())
@pytest.mark.parametrize("shape", ["gaussian", "copies", "grid"])
def test_kneighbors(estimator, shape):
    rows, options = table(shape, 300, 3), {"rescale": False} if estimator is farflung.Ensemble else {}
    model, new = estimator(6, metric="euclidean", **options).fit(rows), np.vstack([Q, rows[:9]])
    kept = getattr(model, "support_", np.arange(len(rows)))
    for queries, (distances, numbers), skipped in (
        (new, model.kneighbors(new, 4), 0),
        (rows[kept], model.kneighbors(), 1),
    ):
        assert_allclose(distances, np.sort(cdist(queries, rows[kept]))[:, skipped : skipped + numbers.shape[1]])
        assert_allclose(distances, np.take_along_axis(cdist(queries, rows), numbers, 1))
        assert np.diff(np.sort(numbers)).all()
    assert numbers.shape == (len(kept), 6) and (numbers != kept[:, None]).all()
    assert model.kneighbors(new[:0], return_distance=False).shape == (0, 6)
    with pytest.raises(farflung.InputError, match="more than the"):
        model.kneighbors(n_neighbors=len(kept))


def test_with_novelty_a_copy_of_a_training_row_is_ordinary(tmp_path):
    usual = farflung.KNN(1, n_outliers=5).fit(X)
    farflung.KNN(1, n_outliers=5, novelty=True).fit(X).save(tmp_path / "m")
    novel = farflung.load(tmp_path / "m")
    assert (usual.predict(X[usual.outliers_]) == -1).all() and (novel.predict(X) == 1).all()
    assert_array_equal(novel.scores_, usual.scores_)
    assert not hasattr(novel, "fit_predict")


def test_novelty_is_scikit_learns():
    theirs = LocalOutlierFactor(7, novelty=True).fit(X).score_samples(X)
    assert_allclose(farflung.LOF(7, novelty=True).fit(X).score_samples(X), theirs, rtol=1e-8)


@pytest.mark.parametrize(("name", "options"), [*METHODS, ("SolvingSet", {}), ("Ensemble", {})])
@pytest.mark.parametrize(("form", "metric"), [(np.array, "euclidean"), (sparse.csr_array, "l1"), (np.array, "se")])
def test_a_novel_copy_scores_as_a_row_right_beside_it(name, options, form, metric):
    model = getattr(farflung, name)(6, metric=metric, **options).fit(form(X))
    novel = clone(model).set_params(novelty=True).fit(form(X))
    assert_allclose(novel.outlier_score(form(X[:40])), model.outlier_score(form(X[:40] + 1e-13)), rtol=1e-8)
    assert_array_equal(novel.p_value(form(Q)), model.p_value(form(Q)))


@pytest.mark.parametrize("estimator", WITH_SCORES)
@pytest.mark.parametrize("cut", [{"contamination": 0.1}, {"n_outliers": 2}, {"contamination": "auto"}])
def test_another_cut_equals_another_fit(estimator, cut):
    model = estimator(n_outliers=7).fit(X)
    moved, fresh = model.with_cut(**cut), estimator(**cut).fit(X)
    assert (moved.threshold_, moved.offset_) == (fresh.threshold_, fresh.offset_)
    assert_array_equal(moved.outliers_, fresh.outliers_)
    assert_array_equal(moved.predict(Q), fresh.predict(Q))
    assert moved.get_params() == fresh.get_params() and len(model.outliers_) == 7


@pytest.mark.parametrize("estimator", WITH_SCORES)
@pytest.mark.parametrize("name", ["threshold_", "offset_"])
def test_an_assigned_cut_moves_everything(estimator, name, tmp_path):
    model = estimator().fit(X)
    scores = model.outlier_score(Q)
    cut = np.sort(scores)[30]
    setattr(model, name, value := cut if name == "threshold_" else -cut)
    model.save(tmp_path / "m")
    flagged = np.greater_equal if name == "threshold_" else np.greater
    for one in (model, farflung.load(tmp_path / "m")):
        assert getattr(one, name) == value and one.threshold_ == cut
        assert_array_equal(one.predict(Q) < 0, flagged(scores, cut))
        assert_array_equal(one.decision_function(Q) < 0, flagged(scores, cut))
        assert set(one.outliers_) == set(np.flatnonzero(flagged(model.scores_, cut)))
    with pytest.raises(farflung.InputError, match="finite number"):
        setattr(model, name, np.nan)


@pytest.mark.parametrize("kind", ["plain", "robust", "minimal"])
def test_a_solving_set_takes_only_the_cuts_that_keep_its_guarantee(kind, tmp_path):
    rows = table("gaussian", 1500, 2)
    farflung.SolvingSet(5, n_outliers=40, kind=kind, max_extra_alarms=None).fit(rows).save(tmp_path / "m")
    model, true = farflung.load(tmp_path / "m"), naive.weights(rows, rows, 5)
    against_set, taken = naive.weights(rows, rows[model.support_], 5), 0
    for n in range(1, 41):
        if kind == "plain" or np.count_nonzero(against_set >= np.sort(true)[-n]) == n:
            moved, taken = model.with_cut(n_outliers=n), taken + 1
            assert_array_equal(moved.outliers_, np.argsort(-true, kind="stable")[:n])
            assert (moved.predict(rows[moved.outliers_]) == -1).all()
        else:
            with pytest.raises(farflung.InputError, match="of its own rows"):
                model.with_cut(n_outliers=n)
    assert taken > 3
    for cut in ({"n_outliers": 41}, {"threshold": model.threshold_ * 0.99}, {"contamination": "auto"}):
        with pytest.raises(farflung.InputError, match="cannot keep its guarantee"):
            model.with_cut(**cut)
    with pytest.raises(farflung.InputError, match="cannot keep its guarantee"):
        model.offset_ /= 2


@pytest.mark.parametrize("aggregate", ["mean", "median"])
@pytest.mark.parametrize("k", [2, 5, 6])
@pytest.mark.parametrize("shape", ["gaussian", "decimal grid"])
def test_the_mean_and_the_median_on_a_graph_and_in_a_set(aggregate, k, shape):
    rows = table(shape, 500, 2)
    for count_self in (True, False):
        true = naive.weights(rows, rows, k, aggregate, count_self=count_self)
        assert_allclose(farflung.neighbors(rows, 8).scores("knn", k, aggregate=aggregate, count_self=count_self), true)
    options = {"aggregate": aggregate, "n_outliers": 8}
    model = farflung.SolvingSet(k, kind="minimal", **options).fit(rows)
    assert_array_equal(model.predict(rows), farflung.KNN(k, **options).fit_predict(rows))
    assert model.n_neighbors_ == k and len(model.support_) < len(rows)


@pytest.mark.parametrize("kind", ["float16", "bfloat16", "float32"])
def test_tensors(kind):
    torch = pytest.importorskip("torch")
    tensor = torch.tensor(X, requires_grad=True).to(getattr(torch, kind))
    rows = tensor.detach().double().numpy()
    assert_allclose(farflung.KNN(5).fit(tensor).outlier_score(tensor), naive.weights(rows, rows, 5), rtol=1e-9)
    assert_array_equal(farflung.top_outliers(tensor).indices, farflung.top_outliers(rows).indices)
    assert farflung.detect(tensor)["row"].equals(farflung.detect(rows)["row"])

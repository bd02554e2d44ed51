import numpy as np
import polars as pl
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score
from tables import table

import farflung

X = np.vstack([table("gaussian", 380, 3), 2.5 * table("gaussian", 20, 3, seed=1)])
TRUTH = np.arange(400) >= 380
FRAME = pl.DataFrame(X).with_columns(label=pl.Series(np.where(TRUTH, "fraud", "fine")))


def test_the_measures_are_those_of_each_fitted_method():
    result = farflung.evaluate(FRAME, "label", ["lof", "ddpos", "knn"], [4, 15], scale="none", scope="all")
    assert len(result.table) == 6
    for method, k, f1, area, precision in result.table.iter_rows():
        scores = getattr(farflung, method.upper())(k, **{"scope": "all"} if method == "ddpos" else {}).fit(X).scores_
        assert f1 == pytest.approx(TRUTH[np.argsort(-scores)[:20]].mean())
        assert (area, precision) == pytest.approx(
            (roc_auc_score(TRUTH, scores), average_precision_score(TRUTH, scores))
        )


def test_tied_rows_share_the_last_places():
    assert (
        farflung.evaluate(np.arange(8.0)[:, None] / 2, [1, 1] + [0] * 6, "knn", 1, scale="none").table["f1"][0] == 0.25
    )


def test_which_label_means_outlier():
    rarer, named = (
        farflung.evaluate(FRAME, "label", "knn", 5, outlier_value=v).table["roc_auc"][0] for v in (None, "Fine")
    )
    assert named == pytest.approx(1 - rarer)
    with pytest.raises(farflung.InputError, match="`outlier_value`"):
        farflung.evaluate(X, np.arange(400) % 3)


def test_the_command_sweeps_a_solving_set(run, tmp_path):
    FRAME.write_csv(tmp_path / "t.csv")
    rows = run("evaluate", "t.csv", "--label", "label", "--method", "knn,solving-set", "-k", "5:10:5").rows
    assert [(row["method"], row["k"]) for row in rows[:3]] == [("knn", "5"), ("knn", "10"), ("solving-set", "5")]
    swept = [row for row in rows if row["n"] and row["k"] == "5"]
    assert int(swept[0]["set_size"]) < int(swept[-1]["set_size"]) < 380
    assert float(swept[0]["detection_rate"]) < float(swept[-1]["detection_rate"])

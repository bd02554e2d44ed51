"""Every job takes the same path from a table to numbers, and Python can do all that the commands can."""

import os
import re
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, cross_val_score
from tables import table

import farflung
from farflung.cli.flags import FLAGS, with_flags
from farflung.encoding.choices import Choices
from farflung.io.batch import Reading, Traits
from farflung.io.files import File
from farflung.io.source import Source
from farflung.jobs.prepare import prepare
from farflung.methods import METHODS

X = table("gaussian", 300, 3)
Y = np.where(np.arange(300) % 25, 1, -1)  # nothing but the label itself tells which rows these are
FRAME = pd.DataFrame(X, columns=["a", "b", "c"]).assign(label=np.where(Y == 1, "fine", "fraud"))


@pytest.mark.parametrize("method", ["ensemble", "knn", "lof"])
def test_evaluate_ranks_as_fit_does_with_weights(method):
    scores = farflung.fit(FRAME, method, ignore=["label"], weights={"a": 30}).scores_
    measured = farflung.evaluate(FRAME, "label", method, 20, weights={"a": 30}).table["roc_auc"][0]
    assert measured == pytest.approx(roc_auc_score(Y == -1, scores))


def test_a_source_can_be_prepared_again():
    source = Source([File(FRAME.to_csv(index=False).encode(), Reading())])
    assert source.take(np.array([25]), ["label"]).item() == "fraud"
    (first, rows, _), (other, _, _), (again, same, _) = (
        prepare(source, choices) for choices in (Choices(), Choices(columns=["b"]), Choices())
    )
    assert (first.names, other.names, again) == (["a", "b", "c", "label"], ["b"], first)
    assert_array_equal(same, rows)


@pytest.mark.parametrize(
    ("text", "traits"),
    [
        (b"a,b\n1,2\n3,5\n", Traits(comma_separated=True)),
        (b"a;b\n1;2\n3;5\n", Traits()),
        (b'{"a": 1}\n{"a": 3, "b": 5}\n', Traits(may_lack_columns=True)),
    ],
)
def test_what_reading_learns_comes_with_the_sample(text, traits):
    file = File(text, Reading())
    assert Source([file]).sample().traits == traits
    assert file == File(text, Reading())


def test_python_reads_as_the_command_does(run, tmp_path):
    lines = [f"{i % 12 + 1}/{i % 7 + 1}/2024!1,{i * 37 % 1000:03}!{'дн'[i % 9 == 0]}" for i in range(60)]
    path = tmp_path / "t.txt"
    path.write_text("\n".join(lines), "cp1251")
    options = {"separator": "!", "encoding": "cp1251", "decimal": "comma", "dates": "month-first"}
    flags = [word for name, value in options.items() for word in (f"--{name}", value)]
    expected = run("detect", path, "--header", "no", *flags).rows
    found = farflung.detect(path, header=False, **options)
    assert found["score"].to_list() == [float(row["score"]) for row in expected]
    assert found["why"].to_list() == [row["why"] for row in expected]
    assert farflung.fit(path, header=False, **options).scores_.max() == found["score"][0]
    assert farflung.evaluate(path, "column_3", "knn", 5, outlier_value="н", header=False, **options).n_outliers == 7


def test_each_front_names_its_own_option(run, tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "book.xlsx") as book:
        for name, rows in (("Q2", X[:100]), ("Q3", X[100:])):
            pl.DataFrame(rows).write_excel(book, name)
    with pytest.raises(farflung.InputError, match="'Q2', 'Q3' with `sheet`"):
        farflung.detect(path)
    assert "'Q2', 'Q3' with --sheet" in run("detect", path).err
    assert len(farflung.fit(path, sheet="Q3").scores_) == 200

    (path := tmp_path / "years.csv").write_text("2020,2021,2022\n" + pl.DataFrame(X).write_csv(include_header=False))
    with pytest.warns(farflung.FarflungWarning, match="say `header=False`"):
        farflung.detect(path)
    assert "say --header no" in run("detect", path).err


@pytest.mark.parametrize(
    "option", [{"separator": "::"}, {"header": "no"}, {"sheet": 0}, {"decimal": ","}, {"dates": "iso"}, {"cluster": 2}]
)
def test_bad_options_are_named(option, tmp_path):
    FRAME.to_csv(tmp_path / "t.csv")
    with pytest.raises(farflung.InputError, match=f"`{next(iter(option))}` (must be|takes)"):
        farflung.detect(tmp_path / "t.csv", **option)


@pytest.mark.parametrize("option", [{"header": False}, {"cluster": "local"}])
def test_a_frame_is_no_file(option):
    with pytest.raises(farflung.InputError, match=f"`{next(iter(option))}` .* in memory"):
        farflung.fit(FRAME, **option)


def test_parameters_become_flags(run):
    message = """`n_outliers`, `n_neighbors=5`, `decimal="point"`, `batch_size`, `other` and a row's '`id`' `n_jobs`"""
    assert with_flags(message) == "--top, -k 5, --decimal point, --batch-size, `other` and a row's '`id`' --jobs"
    wide = os.environ | {"COLUMNS": "200"}
    offered = set(
        re.findall(r"-[\w-]+", "".join(run(name, "--help", env=wide).out for name in ("detect", "fit", "evaluate")))
    )
    assert set(FLAGS.values()) <= offered
    assert all(option in FLAGS for method in METHODS.values() for option in method.own_options())


def test_only_the_command_speaks_of_flags():
    for path in Path(farflung.__file__).parent.rglob("*.py"):
        if path.parent.name != "cli":
            assert not re.findall(r"""^[^#\n]*["'].*--[a-z].*""", path.read_text(), re.MULTILINE), path


@pytest.fixture(params=["fitted", "loaded"])
def kept(request, tmp_path):
    def fit(*arguments, **options):
        model = farflung.fit(*arguments, **options)
        model.save(tmp_path / "m")
        return model if request.param == "fitted" else farflung.load(tmp_path / "m")

    return fit


def test_model_selection_keeps_the_plan(kept):
    model = kept(FRAME, ignore=["label"])
    assert (type(model), model.ignore, model.scale) == (farflung.KNN, ["label"], "learned")
    expected = cross_val_score(farflung.KNN(scale="learned"), X, Y, cv=3, scoring="roc_auc")
    assert_array_equal(cross_val_score(model, FRAME, Y, cv=3, scoring="roc_auc"), expected)
    assert expected.max() < 0.9
    best = GridSearchCV(model, {"n_neighbors": [3, 9]}, cv=3, scoring="roc_auc").fit(FRAME, Y).best_estimator_
    assert best.plan_.names == ["a", "b", "c"]
    assert model.set_params(ignore=["a", "label"]).fit(FRAME).plan_.names == ["b", "c"]


@pytest.mark.parametrize("method", ["lof", "solving-set", "ensemble"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"columns": ["a", "line", "shop"], "scale": "minmax"},
        {"weights": {"a": 3, "b": 0}, "categories": ["size"], "numbers": ["line"]},
    ],
)
def test_a_refit_gives_the_same_model(kept, method, options):
    rows = np.arange(300)
    mixed = FRAME.assign(
        line=rows,
        size=rows % 4,
        shop=pd.Categorical(rows % 3 * 400),
        price=[f"1,{row * 37 % 1000:03}" for row in rows],
        day=[f"{row % 12 + 1}/{row % 7 + 1}/2024" for row in rows],
    ).set_index(pd.Index([f"P{row}" for row in rows], name="payment"))
    model = kept(mixed, method, decimal="comma", dates="month-first", **options)
    refitted = clone(model).fit(mixed)
    assert refitted.plan_ == model.plan_
    assert_array_equal(refitted.outlier_score(mixed), model.outlier_score(mixed))
    assert "nearest: P" in refitted.explain(mixed[:1])[0]


def test_any_option_of_a_plan_brings_one():
    assert not hasattr(farflung.LOF().fit(X), "plan_")
    model = farflung.LOF(ignore=["label"]).fit(FRAME)
    assert_array_equal(model.scores_, farflung.fit(X, "lof").scores_)
    assert str(model.plan_) == "number: a, b, c\nignored (not compared): label"
    assert repr(model.plan_) == "<Plan with learned scale; number: a, b, c; ignored (not compared): label>"
    assert not hasattr(model.set_params(ignore=None).fit(X), "plan_")

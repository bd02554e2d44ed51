"""What editors, type checkers and `help` see of the package."""

import dataclasses
import doctest
import inspect
import os
import re
import subprocess
import sys

import pytest

import farflung
from farflung.api.estimators import ESTIMATORS
from farflung.encoding.choices import PlanParameters
from farflung.methods import METHODS

SCRIPT = """\
import farflung

model = farflung.LOF(5, contamination="auto", ignore=["label"]).fit([[1.0], [2.0]])
fitted: farflung.LOF = model
print(model.scores_.max(), model.plan_, farflung.SolvingSet(kind="plain").support_, farflung.__version__)
farflung.detect("book.xlsx", sheet="Q3", header=False)
farflung.LOF(n_neigbors=5)  # wrong
farflung.KNN(radius=1.0)  # wrong
farflung.KNN(n_neighbors="5")  # wrong
farflung.TableEncoder(ignored=["label"])  # wrong
farflung.LOFF()  # wrong
farflung.fit("t.csv", header="no")  # wrong
"""


def defaults(kind):
    return {field.name: (field.default, field.kw_only) for field in dataclasses.fields(kind)}


@pytest.mark.parametrize("name", METHODS)
def test_an_estimator_has_the_options_of_its_method_and_of_a_plan(name):
    estimator = getattr(farflung, METHODS[name].__name__)
    assert estimator is ESTIMATORS[name]
    window = {} if name in ("solving-set", "ensemble") else {"window": (None, True)}  # of those that keep all rows
    assert defaults(estimator) == defaults(METHODS[name]) | defaults(PlanParameters) | window
    assert estimator().get_params().keys() == defaults(estimator).keys()


@pytest.mark.parametrize("estimator", [*ESTIMATORS.values(), farflung.TableEncoder])
def test_a_docstring_has_every_parameter_and_an_example_that_runs(estimator):
    text = inspect.getdoc(estimator)
    listed = re.findall(r"^\w[\w, ]*", text.partition("Parameters\n")[2].partition("\n\n")[0], re.MULTILINE)
    assert set(re.findall(r"\w+", " ".join(listed))) == estimator().get_params().keys()
    failed, attempted = doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(text, {}, "", None, 0))
    assert attempted and not failed


def test_every_exported_name_loads():
    assert all(getattr(farflung, name).__name__ == name for name in farflung.__all__)
    assert not hasattr(farflung, "LOFF")


def test_mypy_finds_the_mistakes_in_a_script(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    done = subprocess.run([sys.executable, "-m", "mypy", "script.py"], cwd=tmp_path, capture_output=True, text=True)
    wrong = {f"script.py:{number}" for number, line in enumerate(SCRIPT.splitlines(), 1) if line.endswith("# wrong")}
    assert set(re.findall(r"^(\S+): error", done.stdout, re.MULTILINE)) == wrong, done.stdout


def test_nothing_hangs_on_docstrings(run, tmp_path):
    (tmp_path / "t.csv").write_text("x\n" + "".join(f"{value}.5\n" for value in [*range(40), 900]))
    env, options = os.environ | {"PYTHONOPTIMIZE": "2"}, ["--method", "solving-set", "--kind", "plain", "--top", 1]
    assert run("detect", "t.csv", *options, env=env).rows[0]["row"] == "41"
    assert run("fit", "t.csv", "-o", "m", *options, env=env).status == 0
    assert [row["row"] for row in run("predict", "m", "t.csv", "--only-outliers", env=env).rows] == ["41"]
    script = (
        "import farflung; print(farflung.LOF.__doc__,"
        "farflung.fit('t.csv', 'lof', n_outliers=1).outliers_, farflung.detect('t.csv', 1)['row'][0],"
        "farflung.evaluate('t.csv', [0] * 40 + [1], 'knn', 5, aggregate='kth').table['f1'][0])"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=env)
    assert printed.strip() == b"None [40] 41 1.0"

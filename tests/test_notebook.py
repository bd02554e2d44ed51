"""In a real kernel."""

import html

import pytest
from reports import payments

import farflung

nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")

CELLS = {
    "start": """
import os, pickle, numpy as np, farflung, farflung.api.notebook
table = np.random.default_rng(0).normal(size=(300, 2))
table[7, 0] = 400
""",
    "polars": "found = farflung.detect(table); found",
    "derived": "pickle.loads(pickle.dumps(found)).head(3)",
    "pandas": "import pandas; found = farflung.detect(pandas.DataFrame(table)); found",
    "changed": "found['seen'] = 1; pickle.dumps(found); found",
    "long": "farflung.api.notebook._QUIET_SECONDS = 0; _ = farflung.evaluate(table, table[:, 0] > 9, 'knn')",
    "compiling": """
os.environ["NUMBA_CACHE_DIR"] = "empty"
_ = farflung.KNN(metric="mahalanobis").fit(table)
""",
}


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    """Each cell's outputs at the end, and all that was displayed on the way."""
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, CELLS.values())))
    displayed = []

    class Client(nbclient.NotebookClient):
        def process_message(self, message, cell, index):
            if "display" in message["msg_type"] and cell.source == CELLS["long"]:
                displayed.append(message["content"]["data"]["text/html"])
            return super().process_message(message, cell, index)

    Client(notebook, timeout=300).execute(cwd=tmp_path_factory.mktemp("notebook"))
    return {name: cell.outputs for name, cell in zip(CELLS, notebook.cells, strict=True)}, displayed


@pytest.mark.parametrize("cell", ["polars", "pandas"])
def test_the_findings_show_as_the_report(ran, cell):
    shown = ran[0][cell][-1].data["text/html"]
    assert shown.startswith("<iframe")
    assert "1 of the 300 rows really stands out." in html.unescape(shown)


@pytest.mark.parametrize("cell", ["derived", "changed"])
def test_a_derived_or_changed_frame_shows_as_a_frame(ran, cell):
    shown = ran[0][cell][-1].data["text/html"]
    assert "<table" in shown
    assert "<iframe" not in shown


def test_a_long_job_has_a_bar_that_goes_away(ran):
    assert "<progress" in ran[1][0]
    assert ran[1][-1] == ""


def test_compiling_is_announced(ran):
    assert "".join(output.get("text", "") for output in ran[0]["compiling"]).count("Compiling for this processor") == 1


def test_outside_a_notebook_nothing_changes(capsys):
    assert "<iframe" not in farflung.detect(payments())._repr_html_()
    assert capsys.readouterr() == ("", "")

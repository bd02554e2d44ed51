"""Compiling every kernel at once, so that no later run has to."""

import contextlib

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from farflung._util.errors import InputError
from farflung._util.sparse import as_rows
from farflung.encoding.choices import Choices
from farflung.encoding.features import space_for
from farflung.encoding.plan import Plan
from farflung.methods import METHODS
from farflung.methods.knn import KNN
from farflung.methods.local.ddpos import DDPOS
from farflung.methods.solving import SolvingSet
from farflung.model.model import Model
from farflung.search import use_kernels


def warm_up() -> None:
    use_kernels()
    # Related columns, with groups and without, so that every kernel of the learned space runs.
    related = pl.DataFrame(dict.fromkeys("ab", np.sin(np.arange(200))) | {"group": np.arange(200) % 2})
    for plan in (Plan.make(related, Choices(by=by)) for by in ("group", None)):
        space_for(plan.compared, [values for values, _ in plan.read(related)], {}, 1)
    rows = np.random.default_rng(0).normal(size=(5000, 2))
    searcher = KNN(metric="cosine").index(rows)
    KNN().ranking(searcher)
    searcher.surely_below(searcher, KNN().knn_score(1), 1.0)
    wide = KNN().index(np.random.default_rng(0).normal(size=(9000, 24)))  # for its axes, and for each pair once
    KNN().ranking(wide)
    KNN().learn(wide)
    Model.fit(KNN(metric="haversine"), rows[:200] / 10)
    Model.fit(KNN(metric="mahalanobis"), rows[:200])
    Model.fit(METHODS["rdos"](metric="cosine"), csr_array(rows[:200]))
    KNN().ranking(KNN(metric="cosine").index(as_rows(csr_array(np.abs(rows)), "cosine")))
    for method in (SolvingSet(kind="minimal"), DDPOS(scope="all"), *(method() for method in METHODS.values())):
        Model.fit(method, rows[:200]).scores(rows[200:210])
    with contextlib.suppress(InputError):  # without PyTorch, there is no search on a GPU to compile for
        Model.fit(METHODS["inflo"](device="torch:cpu"), rows[:200]).scores(rows[200:210])
        Model.fit(SolvingSet(device="torch:cpu"), rows[:200])
        KNN().ranking(KNN(device="torch:cpu").index(rows))

"""From any table to a model that holds its plan."""

import numpy as np
import polars as pl

from farflung.encoding.choices import Choices
from farflung.encoding.plan import Plan
from farflung.io.source import Source
from farflung.jobs.prepare import Table, prepare
from farflung.methods.base import Method
from farflung.model.model import Model
from farflung.model.reasons import SHOWN_TEXT


def fit_table(source: Source, choices: Choices, method: Method) -> Model:
    plan, rows, (method,) = prepare(source, choices, method, profiled=True)
    return with_plan(Model.trained(method, rows), plan, source)


def with_plan(model: Model, plan: Plan, table: Table[object]) -> Model:
    """Give a model of a table's numbers the plan that made them, and the names of its kept rows."""
    model.plan, model.columns, model.fitted_profile = plan, plan.names, plan.profile
    kept = np.arange(model.n_trained) if model.learned.support is None else model.learned.support
    if plan.text is not None:
        model.texts = table.take(kept, [plan.text]).to_series().cast(pl.String).str.head(SHOWN_TEXT + 1)
    if plan.id is not None:
        model.ids = table.take(kept, [plan.id]).to_series().cast(pl.String)
    return model

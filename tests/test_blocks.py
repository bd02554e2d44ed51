"""Rows are placed a block at a time, and no row's place depends on its block."""

import numpy as np
import polars as pl
import pytest

import farflung
from farflung.encoding import pardons


@pytest.mark.parametrize("by", [None, "shop"])
def test_a_row_is_placed_alike_alone_and_among_many(by, monkeypatch):
    random = np.random.default_rng(0)
    shop, items = random.integers(5, size=700), 1.0 + random.poisson(9, 700)
    amount = items * (5 + shop) * random.lognormal(0, 0.05, 700)
    amount[::9], items[::50] = np.nan, 200
    table = pl.DataFrame({"shop": [f"s{n}" for n in shop], "items": items, "amount": amount, "tax": amount / 5})
    encoder = farflung.TableEncoder(by=by, accept=table[::50]).fit(table)
    plan = encoder.plan_
    assert len(plan.space.layout.forests) and len(plan.space.layout.formulas)
    monkeypatch.setattr(pardons, "_ROWS_A_CALL", 64)
    alone = [plan.encode(table[row : row + 1]) for row in range(0, 700, 3)]
    np.testing.assert_array_equal(plan.encode(table, threads=2)[::3], np.vstack(alone))

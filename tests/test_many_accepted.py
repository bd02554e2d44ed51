"""Accepted rows at scale, and large tables of which only a part is compared."""

import numpy as np
import pytest
from test_large_inputs import crowded  # noqa: F401

import farflung
from farflung.encoding import pardons


def boxes(random, count):
    """In 200 groups, each with a range of one feature, and some with a range or a level of others."""
    values = np.column_stack([random.integers(0, 200, count), random.random((count, 2)), random.integers(0, 3, count)])
    reach = np.where(random.random((count, 4)) < [0.999, 1, 0.5, 0.5], [0, 0.1, 0.2, 0], pardons.ANY)
    return pardons.Pardons(values, values - reach, values + reach, reach < 1, np.ones(count, int), values, values)


@pytest.mark.parametrize("count", [1, 30, 2000])
def test_rows_meet_the_accepted_rows_of_their_own_group_alone(count, monkeypatch):
    random, paired, usual = np.random.default_rng(0), [], pardons.ranges
    accepted, rows = boxes(random, 2000), boxes(random, count).values
    monkeypatch.setattr(pardons, "ranges", lambda *ends: paired.append(len(usual(*ends))) or usual(*ends))
    is_like = ((accepted.lows <= rows[:, None]) & (rows[:, None] <= accepted.highs)).all(axis=2)
    merit = np.where(is_like, (rows[:, None] == accepted.values).sum(axis=2), -1)
    found, which = accepted.matches(rows)
    assert found.tolist() == np.flatnonzero(is_like.any(axis=1)).tolist()
    assert which.tolist() == merit.argmax(axis=1)[found].tolist()
    assert sum(paired) <= 10 * count


def test_only_what_is_compared_has_to_fit(crowded, tmp_path):  # noqa: F811
    crowded.write_parquet(path := tmp_path / "t.parquet")
    assert len(farflung.detect(path, 3, columns=["column_0", "column_1"], scale="robust")) == 3
    assert len(farflung.fit(path, "knn", last=100, scale="robust").scores_) == 100

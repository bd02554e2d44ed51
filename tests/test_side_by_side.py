"""A table is encoded on all cores, with the results, the notes and the errors of one core."""

import warnings

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal

import farflung
from farflung._util.checks import noted, warn
from farflung._util.side_by_side import side_by_side
from farflung.encoding import features, reading

ROWS = 1200


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(reading, "_ROWS_A_PIECE", 150)
    monkeypatch.setattr(features, "_ROWS_A_CALL", 100)


def cells(**spoiled):
    random = np.random.default_rng(0)
    columns = {
        "amount": random.lognormal(4, 1, ROWS).round(2).astype(str).tolist(),
        "count": random.poisson(30, ROWS).astype(str).tolist(),
        "when": (np.datetime64("2024-01-01T00:00:00") + random.integers(10**7, size=ROWS)).astype(str).tolist(),
        "shop": random.choice(list("abcdefg"), ROWS).tolist(),
    }
    for name, changes in spoiled.items():
        for row, cell in changes.items():
            columns[name][row] = cell
    return pl.DataFrame(columns).with_columns(weight=random.normal(size=ROWS))


@pytest.mark.parametrize("options", [{}, {"scale": "robust"}, {"by": "shop"}])
def test_the_scores_and_the_notes_are_those_of_one_thread(options):
    table = cells(amount={700: "oops", 1100: "what", 5: None}, count={1000: "many"}, when={900: "3 May 2024", 950: "x"})

    def fitted(n_jobs):
        with warnings.catch_warnings(record=True) as notes:
            warnings.simplefilter("always")
            scores = farflung.fit(table, n_jobs=n_jobs, **options).scores_
        return scores, [str(note.message) for note in notes]

    (scores, notes), (expected, expected_notes) = fitted(5), fitted(1)
    assert_array_equal(scores, expected)
    assert notes == expected_notes and len(notes) >= 3


def test_an_error_names_the_first_bad_column_and_its_row_in_the_whole_table():
    table = cells(amount={1000: "1,5", 1150: "2,5"}, count={3: "1,5"})
    with pytest.raises(farflung.InputError, match=r"row 1000 .* '1,5' in column 'amount'"):
        farflung.fit(cells(), n_jobs=5).outlier_score(table)


def test_nothing_is_heard_of_the_items_after_an_error():
    def job(number):
        warn(f"note {number}")
        return 1 / (number - 2)

    with noted(quietly=True) as notes, pytest.raises(ZeroDivisionError):
        list(side_by_side(job, range(6), threads=3))
    assert notes == ["note 0", "note 1", "note 2"]

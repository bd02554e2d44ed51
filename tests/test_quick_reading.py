"""The short cuts for regular text give what reading it a few cells, or a line, at a time gives."""

import json

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from farflung._util.errors import InputError
from farflung.io.batch import Reading
from farflung.io.dates import read_dates, zone_offsets
from farflung.io.json_text import JsonLines
from farflung.io.lines import TextTable


@pytest.mark.parametrize("odd", [None, "2023-02-30 10:00:00", "2024-01-01 25:61:61.5", "0001-01-01T00:00:00", "n/a"])
@pytest.mark.parametrize("zones", [[""], ["Z"], ["", "Z", "+05:30", "-0800", "+01", "-00:00"]])
def test_many_iso_times_are_read_as_few_are(zones, odd):
    random = np.random.default_rng(0)
    moments = np.datetime64("1930-01-01T00:00:00") + random.integers(4 * 10**9, size=200)
    fractions = ["", ".5", ".000", ".123", ".999999", ".123456789"]
    cells = [
        str(moment).replace("T", random.choice(["T", " "])) + random.choice(fractions) + random.choice(zones)
        for moment in moments
    ]
    column = pl.Series("*", [*cells, None, odd])
    parts = [column[start : start + 70] for start in range(0, len(column), 70)]
    np.testing.assert_array_equal(read_dates(column), np.hstack(list(map(read_dates, parts))))
    np.testing.assert_array_equal(zone_offsets(column), np.hstack(list(map(zone_offsets, parts))))


def records(count):
    random = np.random.default_rng(0)
    texts = ["", " a ", 'say "hi"\\', "é\t\u2028/", "\0", "null", None]
    return [
        {
            "whole": int(random.integers(-(10**17), 10**17)),
            "größe (m)": float(random.normal() * 10.0 ** random.integers(-40, 40)) if row % 7 else row,
            "*": texts[row % len(texts)],
            "^a.*$": [True, False, None][row % 3],
            "blank": None,
        }
        for row in range(count)
    ]


@pytest.mark.parametrize("style", [{}, {"ensure_ascii": False, "separators": (",", ":")}])
def test_uniform_json_lines_are_read_at_once_with_every_digit(style):
    given = records(20_000)
    cells = JsonLines(Reading(), live=False).quickly("".join(json.dumps(one, **style) + "\n" for one in given))
    assert cells.dtypes == [pl.Int64, pl.Float64, pl.String, pl.String, pl.Float64]
    assert cells.to_dicts() == [one | {"^a.*$": {True: "true", False: "false"}.get(one["^a.*$"])} for one in given]


def outcome(block):
    try:
        return next(TextTable(iter([block]), Reading()).batches()).cells
    except InputError as error:
        return pl.DataFrame({"error": [str(error)]})


@pytest.mark.parametrize("key", ["whole", "number", "text", "blank"])
@pytest.mark.parametrize("place", [1, 150])
def test_an_odd_json_value_is_read_as_it_is_line_by_line(key, place, monkeypatch):
    usual = {"whole": "1", "number": "0.5", "text": '"a"', "blank": "null"}
    odd = ["-0", "-0.0", "1.0", "1E2", "1e999", "01", "1.", "NaN", "9" * 19, "9007199254740993", "0." + "3" * 24]
    odd += ['"1"', '"\\ud800"', '"\\ud83d\\ude00"', '"\t"', '"\\x"', "true", "[1]", '{"a": 1}', '1, "whole": 2', "1} {"]
    for value in odd:
        lines = [usual | {key: value} if row == place else usual for row in range(200)]
        block = "".join("{" + ", ".join(f'"{name}": {cell}' for name, cell in one.items()) + "}\n" for one in lines)
        found = outcome(block)
        with monkeypatch.context() as patch:
            patch.setattr(JsonLines, "quickly", lambda *_: None)
            expected = outcome(block)
        assert_frame_equal(found, expected, check_exact=True)
        assert found.write_csv() == expected.write_csv()  # which shows the sign of a zero

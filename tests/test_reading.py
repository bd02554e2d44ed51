"""A file as people save it gives the same result as a clean one, or a message that names the cause."""

import bz2
import csv
import gzip
import io
import json
import re
from datetime import date, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import farflung
from farflung.io import lines, source
from farflung.io import text as decoding

pytestmark = pytest.mark.filterwarnings("ignore::farflung.FarflungWarning")

random = np.random.default_rng(0)
HEADER = ["id", "day", "amount", "change", "shop"]
ROWS = [
    [
        f"{number:04}",
        date(2024, 1, 1) + timedelta(int(random.integers(200))),
        round(random.lognormal(7, 0.6), 2),
        None if place == 5 else round(random.normal(0, 5), 1),
        str(random.choice(["Café Nord", "South", "Old Town"])),
    ]
    for place, number in enumerate(random.permutation(900)[:60])
]
ROWS[9][1] = date(1987, 6, 25)


def text(separator=",", number=str, day=str, word=str, missing="", header=HEADER, **options):
    stream = io.StringIO()
    writer = csv.writer(stream, delimiter=separator, lineterminator="\n", **options)
    writer.writerows([header] * bool(header))
    writer.writerows([i, day(d), number(a), missing if c is None else number(c), word(s)] for i, d, a, c, s in ROWS)
    return stream.getvalue()


def german(value):
    return f"{value:,.2f}".translate(str.maketrans(",.", ".,"))


CLEAN = text()
HEAD, BODY = CLEAN.split("\n", 1)
RECORDS = [dict(zip(HEADER, [row[0], str(row[1]), *row[2:]], strict=True)) for row in ROWS]
FORMS = {
    "semicolons": text(";"),
    "tabs": text("\t"),
    "pipes": text("|"),
    "aligned with spaces": text(" ", missing="NA").replace(" ", "   "),
    "decimal commas": text(";", german),
    "quoted decimal commas": text(",", german),
    "thousands commas": text(number="{:,}".format),
    "thousands spaces": text(";", lambda value: german(value).replace(".", "\u202f")),
    "currency": text(number="${:,.2f}".format),
    "euros in cp1252": text(";", lambda value: german(value) + " €").encode("cp1252"),
    "percent": text(number="{}%".format),
    "units": text(number="{} kg".format),
    "typographic minus": text(number=lambda value: str(value).replace("-", "−")),
    "brackets": text(number=lambda value: f"({-value})" if value < 0 else value),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-le"),
    "pounds in cp1252": text(number="£{}".format).encode("cp1252"),
    "latin-1": CLEAN.encode("latin-1"),
    "gzip": gzip.compress(CLEAN.encode()),
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "old mac line ends": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN[:-1],
    "title": "Payments, first half\nExported by,the till\n\n" + CLEAN,
    "title with empty cells": "Payments,,,,\n,,,,\n" + CLEAN,
    "comment": "# exported today\n" + CLEAN,
    "separator line": "sep=;\n" + text(";"),
    "units row": f"{HEAD}\n,,$,-,\n{BODY}",
    "total row": CLEAN + f"Total,,{sum(row[2] for row in ROWS):.2f},3,\n",
    "footer": CLEAN + "\nSource: the till\n",
    "repeated header": CLEAN.replace("\n0", f"\n{HEAD}\n0", 3),
    "ids after a hash": CLEAN.replace("\n0", "\n#0"),
    "time zone names": text(day="{} 00:00:00 EST".format),
    "no header": text(header=None),
    "repeated names": text(header=["id", "day", "x", "x", "shop"]),
    "empty rows": CLEAN.replace("\n", "\n\n,,,,\n", 7),
    "empty columns": "".join(f",{line},\n" for line in CLEAN.splitlines()),
    "padding": CLEAN.replace(",", " , "),
    "all quoted": text(quoting=csv.QUOTE_ALL),
    "letter case": text(word=lambda word: word.upper() if random.random() < 0.5 else word),
    "renamed levels": text(word=lambda word: word[::-1]),
    "line end in a cell": text(word=lambda word: word.replace(" ", "\n")),
    "stray quote": CLEAN.replace("South", 'South 5"'),
    "day first": text(day=lambda day: day.strftime("%d/%m/%Y")),
    "month first": text(day=lambda day: f"{day.month}/{day.day}/{day:%y}"),
    "dotted dates": text(day=lambda day: day.strftime("%d.%m.%Y")),
    "month names": text(day=lambda day: day.strftime("%B %d, %Y")),
    "spreadsheet day numbers": text(day=lambda day: (day - date(1899, 12, 30)).days),
    **{f"missing as {word}": text(missing=word) for word in ("NA", "n/a", "null", "?", "NaN", "#N/A", "None")},
    "json lines": "// exported\n" + "".join(json.dumps(record) + "\n" for record in RECORDS),
    "json array": json.dumps(RECORDS, indent=1),
    "arff": "% payments\n@RELATION p\n"
    + "".join(f"@ATTRIBUTE '{name}' x\n" for name in HEADER)
    + "@DATA\n"
    + text(header=None, missing="?", word="'{}'".format),
}


def ranking(table, **options):
    return np.array(farflung.detect(table, 60, 5, **options)[["row", "score"]])


@pytest.fixture
def saved(tmp_path):
    def save(content):
        (tmp_path / "table").write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / "table"

    return save


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("in_pieces", [False, True])
def test_a_form_gives_the_clean_result(form, in_pieces, saved, monkeypatch):
    expected = ranking(saved(CLEAN))
    if in_pieces:
        monkeypatch.setattr(decoding, "_BLOCK", 150)
        monkeypatch.setattr(lines, "HEAD_ROWS", 30)
        monkeypatch.setattr(source, "_KEPT_BYTES", 0)
    assert_allclose(ranking(saved(FORMS[form])), expected, rtol=1e-9)


def test_typed_tables_give_the_clean_result(saved, tmp_path):
    expected, frame = ranking(saved(CLEAN)), pl.DataFrame(ROWS, HEADER, orient="row")
    frame.write_parquet(tmp_path / "t[1].parquet")
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        book.add_worksheet("About").write(0, 0, "Made by the till")
        sheet = book.add_worksheet("Payments")
        sheet.write(1, 1, "Payments")
        frame.write_excel(book, sheet, position="B4")
    for table in (frame, frame.lazy(), frame.to_pandas(), pd.DataFrame(RECORDS), RECORDS, *tmp_path.glob("t*.*")):
        assert_allclose(ranking(table), expected, rtol=1e-9)


def test_a_far_stray_cell_in_a_workbook_is_refused(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_column("A1", ["a", 1, 2, 9])
        sheet.write("ZZ50000", "x")
    with pytest.raises(farflung.InputError, match="column ZZ and row 50,000"):
        farflung.detect(tmp_path / "t.xlsx")


@pytest.mark.parametrize(
    "form", ["%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%S", "%d.%m.%Y %H:%M:%S", "%b %d %Y %I:%M:%S %p"]
)
def test_written_moments_equal_typed_ones(form):
    moments = pl.from_epoch(pl.Series("at", np.random.default_rng(0).integers(1.6e9, 1.7e9, 300))).scatter(7, None)
    expected = farflung.TableEncoder().fit_transform(moments.to_frame())
    assert_allclose(farflung.TableEncoder().fit_transform(moments.dt.strftime(form).to_frame()), expected, rtol=1e-12)


def test_numpy_files(tmp_path):
    X = random.normal(size=(60, 3))
    np.save(tmp_path / "x.npy", np.asfortranarray(X))
    np.savez(tmp_path / "x.npz", X=X, y=np.arange(60) % 2)
    assert_allclose(ranking(tmp_path / "x.npy"), ranking(X))
    assert_allclose(ranking(tmp_path / "x.npz", ignore=["y"]), ranking(X))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (text(day=lambda day: f"{day.month}/{day.day % 12 + 1}/2024"), r"column 'day'.*`dates=.day-first.`"),
        ("a;b\n" + "".join(f"1,{i * 7:03};{i % 5}\n" for i in range(30)), r"row 0 .*'1,000'.*`decimal=.point.`"),
        (CLEAN + "1,2,3,4,5,6\n", "line 62 has 6 cells where 5"),
        (CLEAN + "0001,2024\n" + BODY, "line 62 has 2 cells"),
        (CLEAN + '0001,2024-01-01,1,1,"South\n' + BODY, "line 62 opens a quote"),
        ('{"a": 1}\n{"a": 2\n', "line 2 is not valid JSON"),
        ('{"a": ' * 500_000, "line 1"),
        ('{"a": 1}\n{"a": [' + '{"a": [' * 20_000 + "]}" * 20_001 + "\n", "too deep"),
        (HEAD, "is empty"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-30], "damaged"),
        (bz2.compress(CLEAN.encode()), "unpack it"),
        (CLEAN + "#0001,2024\n" + BODY, "line 62 has 2 cells"),
        (b"PAR1 and no more", "Parquet"),
        ("id,note\n" + "".join(f"A{i},see case {i}\n" for i in range(30)), "no column can be compared"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_message_names_the_cause(content, message, saved):
    with pytest.raises(farflung.InputError, match=message):
        farflung.detect(saved(content))


def test_a_first_decimal_after_many_whole_numbers(saved):
    top = farflung.detect(saved("x\n" + "1\n2\n" * 60_000 + "1.6\n"), 1, 1, scale="none")
    assert (top["x"][0], top["score"][0]) == ("1.6", pytest.approx(0.4))


def test_stray_words_are_noticed_and_the_column_stays_numbers(saved):
    with pytest.warns(farflung.FarflungWarning, match="'pending' in row 3 of column 'amount'"):
        found = farflung.detect(saved(CLEAN.replace(str(ROWS[2][2]), "pending")), 60)
    assert len(found) == 60
    assert any(re.match(r"amount [\d,.]+; (usually|about)", why) for why in found["why"])
    assert found.filter(row=3)["why"][0].startswith("amount missing ('pending')")


DECIMALS = "".join(f"{a:.2f},{b:.2f},{c:.2f}\n" for a, b, c in random.normal(9, 1, (30, 3)))


@pytest.mark.parametrize(
    ("content", "columns", "rows"),
    [
        ("who,city,amount\nAlice,Paris,pending\n" + "Bob,Rome,5\nEve,Bern,7\n" * 15, ["who", "city", "amount"], 31),
        ("9999,,\n" + DECIMALS, ["column_1", "column_2", "column_3"], 31),
        ("400,410,420\n" + DECIMALS, ["400", "410", "420"], 30),
        ("25,900,7\n" + DECIMALS, ["column_1", "column_2", "column_3"], 31),
        ("land,2023,2020\n" + "a,500,7\nb,9,80\n" * 15, ["land", "2023", "2020"], 30),
        ("site,pb,cd\nS0,ND,ND\n" + "S1,5,7\nS2,9,8\n" * 15, ["site", "pb", "cd"], 31),
        ("name,mark\nAnn,absent\n" + "Bob,5\nEve,7\n" * 15, ["name", "mark"], 31),
        ("#v1 from the rig\na b c\n#1 2 3\n" + DECIMALS.replace(",", " "), ["a", "b", "c"], 30),
        (",left,left,right\nid,a,b,c\n" + "x,1,2,3\ny,4,5,7\n" * 15, ["id", "a", "b", "c"], 30),
        ("at\n" + "2024-01-01 10:00\n2024-01-02 11:00\n" * 15, ["at"], 30),
        ("1M,3M,1Y\n" + DECIMALS, ["1M", "3M", "1Y"], 30),
        ("^a$,*,b\n" + DECIMALS, ["a$", "*", "b"], 30),
    ],
    ids=lambda value: str(value)[:12],
)
def test_the_header_is_told_from_the_first_row(content, columns, rows, saved):
    found = farflung.detect(saved(content), 99)
    assert (found.columns[4:], len(found)) == (columns, rows)


def test_a_folder_gives_its_partition_keys_and_not_its_leftovers(tmp_path):
    for name in ("shop=a/t.csv", "shop=b%20c/t.csv", "shop=a/t.csv.bak", ".checkpoints/t.csv", "_temporary/t.csv"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("x,y,z\n" + DECIMALS)
    (tmp_path / "empty.csv").touch()
    assert sorted(farflung.detect(tmp_path, 999)["shop"]) == ["a"] * 30 + ["b c"] * 30
    assert len(farflung.detect(tmp_path / "**" / "*.csv", 999)) == 60


def test_files_whose_types_differ_are_one_table(tmp_path):
    frame = pl.DataFrame(ROWS, HEADER, orient="row").cast({"day": pl.Datetime})
    frame[:20].write_parquet(tmp_path / "a.parquet")
    frame[20:58].with_columns(pl.col("day").dt.replace_time_zone("UTC")).write_parquet(tmp_path / "b.parquet")
    frame[58:].with_columns(day=np.nan).write_parquet(tmp_path / "c.parquet")
    assert_allclose(ranking(tmp_path), ranking(frame.with_columns(frame["day"].scatter([58, 59], None))))


@settings(max_examples=150)
@given(
    form=st.sampled_from(list(FORMS)),
    edits=st.lists(st.tuples(st.integers(0, 4000), st.binary(max_size=3), st.integers(0, 40)), max_size=4),
)
def test_a_mangled_file_gives_an_answer_or_a_clear_error(form, edits, tmp_path_factory):
    content = bytearray(FORMS[form] if isinstance(FORMS[form], bytes) else FORMS[form].encode())
    for place, new, removed in edits:
        content[place % len(content) : place % len(content) + removed] = new
    path = tmp_path_factory.getbasetemp() / "mangled"
    path.write_bytes(content)
    try:
        assert np.isfinite(farflung.detect(path, 3, 3)["score"].to_numpy()).all()
    except farflung.InputError as error:
        assert str(error)

"""Each format is read as its own specification says."""

import csv
import datetime as dt
import gzip
import io
import json
import subprocess
import sys
import uuid
import zipfile
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from tables import read

import farflung
from farflung.cluster import pieces
from farflung.io.batch import Reading
from farflung.io.places import parts_at

pytestmark = pytest.mark.filterwarnings("ignore::farflung.FarflungWarning")

random = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {"amount": random.lognormal(3, 1, 40).round(2), "age": random.integers(18, 90, 40), "shop": ["a", "b"] * 20}
)
SCORES = farflung.detect(FRAME, 40)["score"].to_list()


def scores(content, tmp_path, **options):
    (tmp_path / "table").write_bytes(content if isinstance(content, bytes) else content.encode())
    return farflung.detect(tmp_path / "table", 40, **options)["score"].to_list()


def saved(write):
    write(stream := io.BytesIO())
    return stream.getvalue()


@pytest.mark.parametrize("rows", [10, 300])
def test_tsv_has_no_quoting(rows):
    items = [f"item {number}" for number in range(rows)]
    items[2], items[5], items[8] = '"Big box', '"open', 'pipe 5"'
    found, notes = read("item\tsize\n" + "".join(f"{item}\t{size}\n" for size, item in enumerate(items)))
    assert (found["item"].to_list(), notes) == (items, [])


def test_quotes_that_a_program_wrote_into_tsv_come_off():
    frame = pl.DataFrame({"n": ["1", "2", "3"] * 10, "say": ['a "b"', "plain", "c"] * 10, "z": "x"})
    assert read(frame.write_csv(separator="\t", quote_style="always"))[0].equals(frame)
    frame[1, "say"] = "tab\tand\nline"
    assert read(frame.write_csv(separator="\t"))[0].equals(frame)


def test_two_stray_quotes_swallow_no_row():
    with pytest.raises(farflung.InputError, match="line 3 opens a quote"):
        read('n,item\n1,a\n2,"big\n3,b\n4,"small\n5,c\n')


@pytest.mark.parametrize("inner", ["|", ";", "\t", " "])
@pytest.mark.parametrize("header", ["id,kind,price\n", ""])
def test_another_separator_inside_cells(inner, header):
    kinds = [f"Home {inner} Garden"] * 99 + [f"Food {inner} Drink {inner} Wine"]
    found, _ = read(header + "".join(f"{number},{kind},{number / 7:.2f}\n" for number, kind in enumerate(kinds)))
    assert found.width == 3 and found.to_series(1).to_list() == kinds


def test_a_long_cell_needs_no_process_wide_setting():
    script = "import csv, farflung.io.places, farflung.api.tables; assert csv.field_size_limit() == 131072"
    subprocess.run([sys.executable, "-c", script], check=True)
    assert len(read(f'a,b\n1,"{"x, " * csv.field_size_limit()}"\n2,y\n')[0][0, "b"]) == 3 * csv.field_size_limit()


def test_a_line_that_does_not_decode_is_named():
    with pytest.raises(farflung.InputError, match=r"line 3 does not decode.*`encoding`"):
        read(b"a,b\n1,x\n2,Z\xfcrich\n", encoding="utf-8")


@pytest.mark.parametrize("comment", ["# x y z", "#x y z", "#Fields: x y z"])
def test_a_header_in_a_comment(comment):
    found, _ = read(f"# made by the rig\n{comment}\n1 2 3\n4 5 6\n")
    assert (found.columns, len(found)) == (["x", "y", "z"], 2)


ZEEK = (
    "#separator \\x09\n#set_separator\t,\n#empty_field\t(empty)\n#unset_field\t-\n#path\tconn\n"
    "#fields\tts\tid.orig_h\tquery\tbytes\n#types\ttime\taddr\tstring\tcount\n"
    + '1700000000.25\t10.0.0.1\t"a\\x09b\t7\n1700000001.5\t10.0.0.2\t(empty)\t-\n' * 15
    + "#close\t2023-11-14-22-13-20\n"
)


def test_zeek():
    found, notes = read(gzip.compress((ZEEK + ZEEK).encode()))
    assert (found.columns, len(found), notes) == (["ts", "id.orig_h", "query", "bytes"], 60, [])
    assert found.rows()[:2] == [("1700000000.25", "10.0.0.1", '"a\tb', "7"), ("1700000001.5", "10.0.0.2", None, None)]
    with pytest.raises(farflung.InputError, match="line 46 is in a log that has other fields"):
        read(ZEEK + ZEEK.replace("bytes", "port"))


ARFF = r"""% a comment
@RELATION r
@attribute "the size" NUMERIC % in cm
@attribute	grade	{1,2,
   3}
@attribute 'who\'s' string
@attribute day date "dd/MM/yyyy HH:mm"
@data
1.5,2,"a, b",'01/02/2024 10:30'
2.5	3	'it\'s'	?
% another
3.5, 1, "say \"x\"", ?, {5}
{0 4.5, 2 'c d'}
{1 3}, {0.5}
"""


def test_arff(tmp_path):
    found, notes = read(ARFF)
    assert found.to_dict(as_series=False) == {
        "the size": ["1.5", "2.5", "3.5", "4.5", "0"],
        "grade": ["2", "3", "1", "1", "3"],
        "who's": ["a, b", "it's", 'say "x"', "c d", None],
        "day": ["2024-02-01 10:30:00", None, None, None, None],
    }
    assert [note.text for note in notes] == ["the rows' weights are not used"]
    (tmp_path / "t.arff").write_text(ARFF)
    assert "category: grade" in str(farflung.fit(tmp_path / "t.arff", columns=["the size", "grade"]).plan_)
    with pytest.raises(farflung.InputError, match="line 15 has a value for attribute 4"):
        read(ARFF + "{4 1}\n")


RECORDS = FRAME.to_dict("records")
DOCUMENTS = {
    **{orient: FRAME.to_json(orient=orient) for orient in ("records", "columns", "index", "split", "table", "values")},
    **{f"indented {orient}": FRAME.to_json(orient=orient, indent=2) for orient in ("records", "columns", "table")},
    **{f"named {orient}": FRAME.rename(index="P{}".format).to_json(orient=orient) for orient in ("columns", "index")},
    "a space": "[ " + json.dumps(RECORDS)[1:],
    "under a key": json.dumps({"count": 40, "tags": ["x"], "data": RECORDS}),
    "under two keys": json.dumps({"result": {"next": None, "records": RECORDS}}, indent=1),
    "lists": json.dumps(FRAME.to_dict("list")),
    "rows with a header": json.dumps([list(FRAME), *FRAME.to_numpy().tolist()]),
    "keys in another case": "".join(
        json.dumps({key.title() if place % 3 == 1 else key: value for key, value in record.items()}) + "\n"
        for place, record in enumerate(RECORDS)
    ),
}


@pytest.mark.parametrize("form", DOCUMENTS)
def test_json(form, tmp_path):
    assert_allclose(scores(DOCUMENTS[form], tmp_path), SCORES)


def test_json_that_leaves_something_open():
    with pytest.raises(farflung.InputError, match="'old', 'new' with `sheet`"):
        read(both := json.dumps({"old": RECORDS, "new": RECORDS[:5]}))
    assert len(read(both, sheet="new")[0]) == 5
    assert read('{"t": 1, "T": 2}\n{"T": 3}\n')[0].rows() == [(1, 2), (None, 3)]
    assert read('{"user": {"age": 1}, "geo": {"x": 2}}')[0].columns == ["user.age", "geo.x"]


def test_files_that_spell_a_column_differently_are_one_table(tmp_path):
    FRAME[:20].to_json(tmp_path / "1.jsonl", orient="records", lines=True)
    FRAME[20:].rename(columns=str.upper).to_csv(tmp_path / "2.csv", index=False)
    assert_allclose(farflung.detect(tmp_path, 40)["score"], SCORES)


def archive(**members):
    with zipfile.ZipFile(stream := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as zipped:
        for name, content in members.items():
            zipped.writestr(name.replace("_", "."), content)
    return stream.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        saved(FRAME.to_feather),
        saved(pl.from_pandas(FRAME).write_ipc),
        saved(pl.from_pandas(FRAME).write_ipc_stream),
        gzip.compress(saved(FRAME.to_parquet)),
        archive(table=FRAME.to_csv(index=False)),
        archive(t_xlsx=saved(pl.from_pandas(FRAME).write_excel), about_xml="<a/>"),
        archive(a_csv=FRAME[:9].to_csv(index=False), b_parquet=saved(FRAME[9:].to_parquet), README_txt="Hello"),
    ],
    ids=range(7),
)
def test_arrow_and_archives(content, tmp_path):
    assert_allclose(scores(content, tmp_path), SCORES)


def test_an_archive_of_unlike_tables(tmp_path):
    content = archive(orders_csv=FRAME.to_csv(index=False), shops_csv="shop,town\na,Bern\nb,Rome\n")
    with pytest.raises(farflung.InputError, match=r"shops\.csv and the first file differ.*`sheet`"):
        scores(content, tmp_path)
    assert_allclose(scores(content, tmp_path, sheet="orders.csv"), SCORES)


def test_an_all_null_parquet_row_keeps_its_number(tmp_path):
    frame = pl.from_pandas(FRAME)
    frame = pl.concat([frame[:3], frame.clear(1), frame[3:]])
    frame.write_parquet(tmp_path / "t.parquet")
    assert farflung.detect(tmp_path / "t.parquet", 41).equals(farflung.detect(frame, 41))
    assert len(farflung.detect(frame, 99)) == 41


def test_a_model_may_read_only_its_columns_of_parquet():
    content = saved(FRAME.to_parquet)
    assert read(content, expected=["AGE", "shop"], only_expected=True)[0].columns == ["age", "shop"]
    assert read(content, expected=["AGE"])[0].columns == list(FRAME)
    assert read(content, expected=["column_1", "column_2", "column_3"], only_expected=True)[0].columns == list(FRAME)


def test_a_cluster_cuts_parquet_into_pieces_that_hold_each_row_once(tmp_path, monkeypatch):
    monkeypatch.setattr(pieces, "_CELLS_A_PIECE", 30)
    for size in (3, 17, 40):
        FRAME.to_parquet(tmp_path / "t.parquet", row_group_size=size)
        cut = list(pieces.pieces_of(parts_at(tmp_path / "t.parquet", Reading())[0], None))
        assert 2 < len(cut) < 6
        assert pl.concat(batch.cells for piece in cut for batch in piece.batches()).equals(pl.from_pandas(FRAME))


def test_parquet_types_give_cells_that_can_be_joined_back(tmp_path, run):
    ids = [uuid.UUID(int=int(number) << 64) for number in random.integers(2**62, size=40)]
    typed = FRAME.assign(
        **{unit: pd.period_range("2019-11-05", periods=40, freq=unit) for unit in ("Y", "Q", "M", "W", "D", "h")},
        band=pd.interval_range(0, 40),
    )
    table = pa.Table.from_pandas(typed)
    for name, column in {
        "id": pa.array([one.bytes for one in ids], pa.uuid()),
        "extra": pa.array(['{"a": 1}'] * 40, pa.json_()),
        "at": pa.array(np.arange(40), pa.timestamp("s", "+05:30")),
        "paris": pa.array(np.arange(40), pa.timestamp("ms", "Europe/Paris")),
        "hash": pa.array([b"\xe1y"] * 40),
        "wide": pa.array([Decimal("1.5")] * 40, pa.decimal256(50, 1)),
    }.items():
        table = table.append_column(name, column)
    pq.write_table(table, tmp_path / "t.parquet")
    done = run("detect", "t.parquet", "--top", 40)
    rows = pd.DataFrame(sorted(done.rows, key=lambda row: int(row["row"])))
    assert "panic" not in done.err and rows["id"].to_list() == list(map(str, ids))
    for name in typed.columns[3:]:
        assert rows[name].to_list() == list(map(str, typed[name]))
    first = rows.loc[0, ["extra", "at", "hash", "wide"]].to_list()
    assert first == ['{"a": 1}', "1970-01-01 05:30:00+05:30", "e179", "1.5"]
    assert read((tmp_path / "t.parquet").read_bytes())[0]["paris"].dtype.time_zone == "Europe/Paris"
    assert farflung.detect(table, 40)["id"].sort().to_list() == sorted(rows["id"])

    duckdb.sql(f"COPY (SELECT INTERVAL '1 day 2 seconds' AS wait) TO '{tmp_path / 'i.parquet'}'")
    assert read((tmp_path / "i.parquet").read_bytes())[0].item() == 86_402


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array])
def test_a_sparse_npz_is_its_matrix(kind):
    X = random.normal(size=(30, 4)) * (random.random((30, 4)) < 0.25)
    assert_array_equal(read(saved(lambda stream: sparse.save_npz(stream, kind(X))))[0].to_numpy(), X)


def test_numpy_dates_and_byte_strings():
    fields = [("at", "M8[s]"), ("day", ">M8[D]"), ("wait", "m8[m]"), ("name", "S5"), ("x", ">f4")]
    array = np.array([("2024-01-02T03:04:05", "2024-01-02", 2, b"ann", 1.5)], fields)
    expected = [(dt.datetime(2024, 1, 2, 3, 4, 5), dt.date(2024, 1, 2), 120, "ann", 1.5)]
    assert read(saved(lambda stream: np.save(stream, array)))[0].rows() == expected
    assert (
        read(saved(lambda stream: np.savez(stream, **{name: array[name] for name, _ in fields})))[0].rows() == expected
    )


def test_excel(tmp_path):
    tiny, laps = random.normal(1e-10, 1e-12, 40), random.uniform(50, 130, 40).round()
    with xlsxwriter.Workbook(path := tmp_path / "t.xlsx") as book:
        sheet, hidden = book.add_worksheet("Results"), book.add_worksheet("Lookup")
        hidden.hide()
        hidden.write_column("A1", ["code", *range(5000)])
        sheet.write_row("A1", ["lead", "count", "shift", "time"])
        sheet.write_column("A2", tiny)
        sheet.write_column("B2", FRAME["age"])
        sheet.write_column("C2", FRAME["age"] / 48, book.add_format({"num_format": "[h]:mm"}))
        sheet.write_column("D2", laps / 86_400, book.add_format({"num_format": "mm:ss"}))
        sheet.write("A5", "n.d.")
        sheet.write_formula("B6", "=oops()", None, "#NAME?")
        sheet.write("C7", "sick")
    expected = pd.DataFrame({"lead": tiny, "count": FRAME["age"] * 1.0, "shift": FRAME["age"] * 1800.0, "time": laps})
    expected.loc[3, "lead"] = expected.loc[4, "count"] = expected.loc[5, "shift"] = np.nan
    model = farflung.fit(path)
    assert model.plan_.lines()[0] == "number: lead, count, shift, time"
    assert_allclose(model.scores_, farflung.fit(expected).scores_, rtol=1e-6)
    assert len(farflung.fit(path, sheet="Lookup", numbers=["code"]).scores_) == 5000


@pytest.mark.parametrize("written", [str, lambda span: str(span.to_pytimedelta())], ids=["pandas", "Python"])
def test_lengths_of_time_with_days(written):
    spans = pd.to_timedelta(np.random.default_rng(0).integers(-200_000, 900_000, 80), "s")
    encoded = farflung.TableEncoder(scale="none").fit_transform(pl.DataFrame({"took": list(map(written, spans))}))
    assert np.asarray(encoded)[:, 0].tolist() == spans.total_seconds().tolist()

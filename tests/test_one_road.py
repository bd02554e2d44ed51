"""A row's score depends on neither its batch, nor its container, nor the front that it comes through."""

import functools
import io
import json
import subprocess
import sys
import warnings

import numpy as np
import polars as pl
import pytest
from distributed import Client
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from test_production import serving

import farflung
from farflung.cli.options import FileOptions
from farflung.cli.predict import predict
from farflung.cli.stream import Stream
from farflung.io import cells as cell_rules
from farflung.io import text
from farflung.io.cells import Spelling
from farflung.io.places import live_batches
from farflung.jobs.predict import Results
from farflung.model.file import load_model

pytestmark = pytest.mark.filterwarnings("ignore::farflung.FarflungWarning")

random = np.random.default_rng(0)
TRAINING = pl.DataFrame(
    {
        "id": [f"P{number}" for number in range(300)],
        "amount": random.normal(5, 1, 300).round(3),
        "town": random.choice(["Zürich", "Bern, BE", 'the "Bay"', "東京"], 300),
        "day": [f"2024-03-{day:02}" for day in random.integers(1, 29, 300)],
    }
)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    farflung.fit(TRAINING, "lof").save(path := tmp_path_factory.mktemp("road") / "model")
    return path


@pytest.fixture(scope="module")
def service(model):
    with serving(model) as client:
        yield client


@pytest.fixture(scope="module")
def cluster():
    with Client(n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as client:
        yield client.scheduler.address


class Pipe(io.BytesIO):
    """Its bytes arrive in pieces."""

    def __init__(self, content, cuts):
        super().__init__(content)
        self.cuts = sorted({cut % len(content) for cut in cuts})

    def read1(self, size):
        return super().read1(min([size, *(cut - self.tell() for cut in self.cuts if cut > self.tell())]))


loaded = functools.cache(load_model)


def streamed(model, content, cuts=(), **options):
    """The results, and the count of bad lines."""
    fitted = loaded(model)
    stream = Stream(Results(fitted, False), Spelling(decimal=options.get("decimal")))
    batches = live_batches(Pipe(content, cuts), FileOptions(**options).reading(fitted.table_plan))
    return pl.concat(result.table for _, result in stream.results(batches)), stream.bad_lines


def predicted(model, content, cluster=None, **options):
    source, output = model.with_name("new"), model.with_name("scored.parquet")
    source.write_bytes(content)
    predict.__wrapped__(model, str(source), output=output, cluster=cluster, file=FileOptions(**options))
    return pl.read_parquet(output)


def json_lines(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records).encode()


RECORDS = st.lists(
    st.fixed_dictionaries(
        {
            "id": st.sampled_from(["Q1", "Total", "#12", "é"]),
            "amount": st.sampled_from([5.125, 4, -0.5, 1e-7, 1234.5, None, "5.125", " 6.5", "$4.20", "n/a", "1,234.5"]),
            "town": st.sampled_from(["Zürich", "ZÜRICH ", "Bern, BE", 'the "Bay"', "東京", "Oslo", None]),
            "day": st.sampled_from(["2024-03-05", "5 March 2024", "25/03/2024", "1999-01-01", None]),
        }
    ),
    min_size=1,
    max_size=6,
)


@settings(max_examples=12, phases=[Phase.generate])  # shrinking would take minutes
@given(RECORDS, st.sampled_from([1, 25]), st.lists(st.integers(0, 10**4), max_size=6), st.sampled_from([1500, 1 << 22]))
def test_every_road_gives_a_row_the_score_that_it_has_alone(model, service, cluster, records, copies, cuts, block):
    fitted = farflung.load(model)
    expected = [fitted.outlier_score([record]).item() for record in records] * copies
    records = records * copies
    frame = pl.DataFrame([{key: value if value is None else str(value) for key, value in r.items()} for r in records])
    frame.write_parquet(parquet := io.BytesIO())
    recased = [{key.upper() if row % 2 else key: value for key, value in r.items()} for row, r in enumerate(records)]
    texts = [frame.write_csv().encode(), frame.write_csv(separator=";", include_bom=True).encode(), json_lines(recased)]

    assert fitted.outlier_score(records).tolist() == fitted.outlier_score(frame.to_pandas()).tolist() == expected
    assert [
        result["score"] for result in service.post("/predict", json={"rows": recased}).json()["results"]
    ] == expected
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "_BLOCK", block)
        whole = predicted(model, parquet.getvalue())
        assert whole["score"].to_list() == expected
        for content in texts:
            assert predicted(model, content).equals(whole)
            found, bad_lines = streamed(model, content, cuts)
            assert found.equals(whole) and not bad_lines
    assert predicted(model, [*texts, parquet.getvalue()][len(cuts) % 4], cluster).equals(whole)


@pytest.mark.parametrize("encoding", [None, "utf-16"])
def test_a_stream_cut_at_any_byte(model, encoding):
    content = "Sales\r\nid,amount,day,town\r\n,kg,,\r\nA,5,2024-03-05,東京\r\nB,5,2024-03-05,Zürich"
    content = content.encode(encoding or "utf-8")
    expected = predicted(model, content)
    assert expected["id"].to_list() == ["A", "B"]
    for cut in range(len(content)):
        found, bad_lines = streamed(model, content, [cut], encoding=encoding)
        assert found.equals(expected) and not bad_lines


@pytest.mark.parametrize("start", ["", "\ufeff", "\ufeffPayments\n\n", "sep=,\n"])
@pytest.mark.parametrize("rows", [3, 50])
def test_joined_files(model, start, rows):
    content = (start + TRAINING[:rows].write_csv()).encode() * 3
    found, bad_lines = streamed(model, content)
    assert (len(found), bad_lines) == (3 * rows, 0) and found.equals(predicted(model, content))


@pytest.mark.parametrize("after", ["", "\n", "Z,5,Zürich,2024-03-05\n"])
def test_totals_in_a_stream_as_in_a_file(model, after):
    content = (TRAINING[:30].write_csv() + f"Total,{TRAINING[:30, 'amount'].sum():.3f},,\n{after}").encode()
    expected = predicted(model, content)
    assert len(expected) == (32 if after.strip() else 30)
    for cuts in ([], range(0, len(content), 25)):
        assert streamed(model, content, cuts)[0].equals(expected)


def test_a_line_that_does_not_decode_is_a_bad_line(model, capsys):
    lines = TRAINING.write_csv().encode().split(b"\n")
    lines[1] = lines[100] = b"X,5,Z\xfcrich,2024-03-05"
    found, bad_lines = streamed(model, b"\n".join(lines))
    assert (bad_lines, found["row"].to_list()) == (2, [row for row in range(2, 301) if row != 100])
    assert "line 101 does not decode; name the text's encoding with --encoding" in capsys.readouterr().err


def test_a_line_that_is_too_long_is_a_bad_line(model, monkeypatch):
    monkeypatch.setattr(text, "LONGEST_LINE", 100)
    head, body = TRAINING[:3].write_csv().encode().split(b"\n", 1)
    found, bad_lines = streamed(model, b"%s\n%s%s\n%s" % (head, body, b"x" * 500, body), range(0, 900, 40))
    assert (bad_lines, found["row"].to_list()) == (1, [1, 2, 3, 5, 6, 7])


@pytest.mark.parametrize("amounts", [["5,1"], ["5,125"], ["5,1", "5,125"], ["5.5", "5,125"], ["5,125", "1,234.5"]])
def test_the_other_decimal_mark_is_refused_everywhere(model, service, amounts):
    frame = TRAINING[: len(amounts)].with_columns(amount=pl.Series(amounts))
    with pytest.raises(farflung.InputError, match="`decimal"):
        farflung.load(model).predict(frame)
    for content in (frame.write_csv().encode(), json_lines(frame.to_dicts())):
        with pytest.raises(farflung.InputError, match="`decimal"):
            predicted(model, content)
        assert streamed(model, content)[1] == sum("." not in amount for amount in amounts)
    assert service.post("/predict", json={"rows": frame.to_dicts()}).status_code == 422


def test_a_mark_that_training_showed_or_the_user_names_is_read(model, tmp_path):
    content = TRAINING[:2].with_columns(amount=pl.Series(["5,1", "5,125"])).write_csv().encode()
    expected = farflung.load(model).outlier_score(TRAINING[:2].with_columns(amount=pl.Series([5.1, 5.125])))
    assert predicted(model, content, decimal="comma")["score"].to_list() == expected.tolist()
    grouped = farflung.fit({"x": [f"{value:,.2f}" for value in random.normal(5000, 900, 50)]})
    grouped.save(tmp_path / "m")
    assert farflung.load(tmp_path / "m").outlier_score({"x": ["5,125"]}) == grouped.outlier_score({"x": [5125]})


@pytest.mark.parametrize(
    ("training", "cells"),
    [
        (lambda x: f"{x:.2f}".replace(".", ","), ["5,125", 5.125, 5.1, "5,1", "n/a", 4]),
        (lambda x: f"0:{x:02.0f}:10", ["0:05:10", "310", 310.5, None]),
    ],
)
def test_typed_and_written_cells_are_read_alike_alone_and_together(training, cells):
    fitted = farflung.fit({"lap": list(map(training, random.normal(5, 1, 90)))})
    records = [{"lap": cell} for cell in cells]
    assert fitted.outlier_score(records).tolist() == [fitted.outlier_score([record]).item() for record in records]


def test_notes_come_back_from_a_cluster_once_each(model, cluster, tmp_path):
    for name, part in (("1.csv", TRAINING[:200]), ("2.csv", TRAINING[200:].cast(pl.String))):
        part[5, "amount"] = "late" if name == "2.csv" else 5
        (tmp_path / name).write_text("Payments\n" + part.write_csv())
    for job in (
        lambda: farflung.detect(tmp_path, cluster=cluster, report=model.with_name("r.html")),
        lambda: predict.__wrapped__(model, str(tmp_path), output=model.with_name("o.csv"), cluster=cluster),
    ):
        with warnings.catch_warnings(record=True) as caught, pytest.MonkeyPatch.context() as patch:
            patch.setattr("farflung.cli.terminal._show_warning", warnings.showwarning)
            warnings.simplefilter("always")
            job()
        notes = [str(one.message) for one in caught if one.category is farflung.FarflungWarning]
        assert notes[:2] == [f"{tmp_path / name}: line 1 is skipped as a title" for name in ("1.csv", "2.csv")]
        assert len(notes) == 3 and "'late' in row 206" in notes[2]
    assert "2.csv: line 1 is skipped" in model.with_name("r.html").read_text()


def test_matching_names_in_another_case_is_linear(monkeypatch):
    frame = pl.DataFrame(random.normal(size=(25, 300)), [f"gene_{number}" for number in range(300)])
    fitted, calls, name_key = farflung.fit(frame), [], cell_rules.name_key
    monkeypatch.setattr(cell_rules, "name_key", lambda name: calls.append(name) or name_key(name))
    assert fitted.outlier_score(frame[:1].rename(str.upper)) == fitted.outlier_score(frame[:1])
    assert len(calls) <= 4 * 300


AFTER_A_FORK = """
import multiprocessing, sys
import farflung, numpy as np, pandas as pd, polars as pl

numbers = pd.DataFrame({"x": np.arange(3000) ** 0.5, "n": np.arange(3000, dtype="int32") % 7})
numbers["id"] = [f"P{row}" for row in range(3000)]
mixed = numbers.assign(shop=["a", "b"] * 1500)
tables = [mixed, numbers] + ([pl.from_pandas(numbers)] if sys.argv[1] == "before" else [])
models = [farflung.fit(table) if sys.argv[1] == "before" else None for table in tables]

def work(place, call):
    try:
        return len(getattr(models[place] or farflung.fit(tables[place]), call)(tables[place][:2000]))
    except farflung.InputError as error:
        return "remedy" if '"spawn" or "forkserver"' in str(error) else error

with multiprocessing.get_context("fork").Pool(1) as pool:
    calls = [(place, call) for place in range(len(tables)) for call in ("predict", "explain")]
    print(*pool.starmap_async(work, calls).get(100))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork, and the names of threads")
@pytest.mark.parametrize(
    ("fitted", "said"), [("before", "remedy remedy 2000 remedy 2000 remedy"), ("after", "2000 2000 2000 2000")]
)
def test_a_forked_process_answers_or_names_the_remedy(fitted, said):
    done = subprocess.run([sys.executable, "-c", AFTER_A_FORK, fitted], capture_output=True, text=True, check=True)
    assert done.stdout.strip() == said

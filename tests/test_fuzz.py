"""Odd tables are read as they were written, and damaged ones give an answer or a clear error.

Each test also counts the answers, so refusing everything does not pass. FUZZ_ROUNDS makes the run longer.
"""

import csv
import gzip
import io
import json
import os
import random
import re
import zipfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy import sparse
from tables import read

import farflung
from farflung.cli.stream import Stream
from farflung.encoding.choices import Choices
from farflung.io import lines, text
from farflung.io.batch import Reading
from farflung.io.cells import Spelling
from farflung.io.places import live_batches, parts_at
from farflung.io.source import Source
from farflung.io.write import csv_bytes
from farflung.jobs.detect import find
from farflung.jobs.predict import Results
from farflung.jobs.prepare import chosen_method
from farflung.model import file

pytestmark = pytest.mark.filterwarnings("ignore")

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 40))
MODELS = Path(__file__).parent / "models"
TABLE = pl.concat([pl.read_csv(MODELS / "new_rows.csv")] * 2)  # enough lines for polars to be given them
SIGNS = "\"',;\t|\n\r\0 #%{}[]:-.\\*^$é€٣²"
SCRAPS = [
    *(scrap.encode() for scrap in SIGNS),
    *(b"\xff", b"\xef\xbb\xbf", b"\xff\xfe", b"1e999", b"-inf", b"NaN", b"9" * 400, b"1e-320", b"0", b"null", b"true"),
    *(b"99:99", b"31/02/2024", b"0000-00-00", b"9999-12-31", b"\\ud800", b"@data\n", b"sep=\n", b"Total", b"1,5"),
]  # fmt: skip


def saved(write):
    write(stream := io.BytesIO())
    return stream.getvalue()


def zipped(stream, content):
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(zipfile.ZipInfo("t.csv"), content)


def as_csv(rows, **dialect):
    csv.writer(stream := io.StringIO(), **dialect).writerows(rows)
    return stream.getvalue()


def as_arff(rows):
    def quoted(cell):
        return "'" + re.sub(r"(['\\])", r"\\\1", cell).replace("\n", "\\n").replace("\t", "\\t") + "'"

    attributes = "".join(f"@attribute {name} string\n" for name in rows[0])
    return f"@relation r\n{attributes}@data\n" + "".join(",".join(map(quoted, row)) + "\n" for row in rows[1:])


def as_zeek(rows):
    def escaped(cell):
        return re.sub(r"[\t\n\\]", lambda match: f"\\x{ord(match[0]):02x}", cell)

    return "#separator \\x09\n#fields\t" + "".join("\t".join(map(escaped, row)) + "\n" for row in rows)


def records(rows):
    return [dict(zip(rows[0], row, strict=True)) for row in rows[1:]]


WRITERS = {
    "csv": as_csv,
    "semicolons": lambda rows: as_csv(rows, delimiter=";", lineterminator="\n"),
    "all quoted": lambda rows: as_csv(rows, delimiter="|", quoting=csv.QUOTE_ALL),
    "arff": as_arff,
    "zeek": as_zeek,
    "jsonl": lambda rows: "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records(rows)),
    "json": lambda rows: json.dumps({"data": records(rows)}, indent=1),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_any_text_comes_back_as_it_was_written(kind, monkeypatch):
    signs = [*SIGNS.translate({0: None, 13: None}), "a", "7", '""', "\\n", "\\x41", "\n#", "\n\n", "\u2028"]
    for seed in range(ROUNDS):
        chance = random.Random(seed)
        rows = [["id", "amount", "remark", "shop"]]
        rows += [[f"R{row}", f"{chance.random():.3f}", "fine", "north"] for row in range(chance.choice([6, 30, 250]))]
        for row in chance.sample(rows[1:], chance.choice([1, 2, len(rows) // 5])):
            row[chance.choice([2, 3])] = "".join(["<", *chance.choices(signs, k=chance.randrange(5)), ">"])
        monkeypatch.setattr(text, "_BLOCK", chance.choice([40, 900, 1 << 22]))
        cells, notes = read(WRITERS[kind](rows))
        assert [cells.columns, *map(list, cells.rows())] == rows and not any(note.skipped for note in notes), seed


def samples():
    plain, numbers = TABLE.write_csv(), TABLE.select(pl.selectors.numeric()).to_numpy()
    attributes = "".join(f"@attribute {name} string\n" for name in TABLE.columns)
    wholes = pl.DataFrame({"v": np.nan_to_num(numbers), "lat": numbers[:, 1], "lon": numbers[:, 1] * 9})
    declared = "@relation r\n@attribute a real\n@attribute b {1,2}\n@attribute c date 'yyyy-MM-dd'\n@data\n"
    return {
        "csv": plain.encode(),
        "european": ("A title\r\n\r\n" + TABLE.write_csv(separator=";", decimal_comma=True)).encode("utf-16"),
        "quoted": TABLE.write_csv(separator="\t", quote_style="always").encode(),
        "spaces": saved(lambda stream: np.savetxt(stream, numbers, "%8.2f")),
        "arff": f"@relation r\n{attributes}@data\n{plain.partition(chr(10))[2]}".encode(),
        "sparse arff": (declared + "".join(f"{{0 {a}, 1 2, 2 2024-03-0{b:.0f}}}\n" for a, b in numbers)).encode(),
        "jsonl": TABLE.write_ndjson().encode(),
        "vectors": wholes.write_ndjson().encode(),
        "json": TABLE.write_json().encode(),
        "gzip": gzip.compress(plain.encode(), mtime=0),
        "npy": saved(lambda stream: np.save(stream, numbers)),
        "npz": saved(lambda stream: np.savez(stream, X=numbers, y=numbers[:, 0])),
        "parquet": saved(TABLE.write_parquet),
        "arrow": saved(TABLE.write_ipc),
        "xlsx": saved(TABLE.write_excel),
        "zip": saved(lambda stream: zipped(stream, plain)),
        "zeek": ("#separator \\x09\n#fields\t" + TABLE.write_csv(separator="\t")).encode(),
        "json by column": TABLE.to_pandas().to_json().encode(),
    }


SAMPLES = samples()
SEALED = ("gzip", "zip", "npz", "xlsx")  # by a checksum, so nearly all damage is refused
BRITTLE = (*SEALED, "npy", "parquet", "arrow", "european", "json", "json by column")


def damaged(data, chance):
    for _ in range(chance.choice([1, 1, 2, 5, 20])):
        start = chance.randrange(min(len(data), chance.choice([80, 1 << 30])) + 1)
        stop, scrap = start + chance.choice([0, 1, 1, 4, 50]), chance.choice(SCRAPS)
        cells = list(re.finditer(rb"[\w.-]+", data)) or [re.match(b"", data)]
        cell = chance.choice(cells)
        data = chance.choice(
            [
                data[:start] + scrap + data[stop:],
                data[:start] + chance.randbytes(stop - start) + data[stop:],
                data[:stop] + data[start:],
                data[: cell.start()] + scrap + data[cell.end() :],
                data.replace(data[start : start + 1] or b"x", scrap[:3]),
                data[:start] if chance.random() < 0.2 else data,
            ]
        )
    return data


def unless_refused(job, *arguments):
    try:
        return job(*arguments)
    except farflung.InputError as error:
        assert len(str(error).split()) > 2
        return None


def detected(data):
    findings = find(Source(parts_at(data, Reading())), Choices(), chosen_method("knn", n_neighbors=3, n_outliers=3))
    assert np.isfinite(findings.top.scores).all() and csv_bytes(findings.typed_table(), header=True)
    return True


def streamed(data, model):
    live = live_batches(io.BytesIO(data), Reading(expected=model.table_plan.names))
    found = [] if isinstance(live, bytes) else Stream(Results(model, False), Spelling()).results(live)
    scores = [score for scored in found for score in scored.written.fields["score"]]
    assert np.isfinite(scores).all()
    return scores


@pytest.fixture(scope="module")
def model():
    return file.load_model(MODELS / "knn.farflung")


@pytest.mark.parametrize("kind", SAMPLES)
def test_damaged_tables(kind, model):
    sample, answered = SAMPLES[kind], 0
    assert len(read(sample)[0]) == len(TABLE) and detected(sample)
    for seed in range(ROUNDS):
        print(seed)
        data = damaged(sample, random.Random(seed))
        answered += bool(unless_refused(detected, data)) and data != sample
        unless_refused(streamed, data, model)
    assert answered < ROUNDS and (kind in BRITTLE or answered >= ROUNDS / 20)


@pytest.mark.parametrize("kind", ["csv", "quoted", "arff", "zeek"])
def test_polars_and_the_reader_of_single_lines_agree_on_damaged_text(kind, monkeypatch):
    def cells(data):
        found, notes = read(data)
        return found.select(pl.all().str.replace_all(" ", "").replace("", None)).to_dict(as_series=False), notes

    answered = 0
    for seed in range(3 * ROUNDS):
        data = damaged(SAMPLES[kind], random.Random(seed))
        monkeypatch.setattr(lines, "_FEWEST_FOR_POLARS", 1)
        quickly = unless_refused(cells, data)
        monkeypatch.setattr(lines, "_FEWEST_FOR_POLARS", 1 << 30)
        assert quickly == unless_refused(cells, data), seed
        answered += quickly is not None
    assert answered >= ROUNDS / 2


@pytest.mark.parametrize("kind", ["csv", "quoted", "arff", "zeek", "jsonl"])
def test_a_damaged_line_costs_a_stream_no_other_row(kind, model):
    whole, sample = streamed(SAMPLES[kind], model), SAMPLES[kind].splitlines(keepends=True)
    assert whole == model.scores(TABLE).tolist()
    for seed in range(ROUNDS):
        chance = random.Random(seed)
        after = chance.randrange(1, len(TABLE) - 2)
        line = damaged(sample[-after - 1].rstrip(), chance) + b"\n"
        scores = streamed(b"".join([*sample[: -after - 1], line, *sample[-after:]]), model)
        before = len(TABLE) - after - 1
        assert (scores[:before], scores[-after:]) == (whole[:before], whole[-after:]), seed


@pytest.mark.parametrize("layout", [sparse.csr_array, sparse.csc_array])
def test_a_sparse_matrix_whose_offsets_fall_back_to_0(layout):
    matrix = layout(np.eye(50))
    matrix.indptr[-1] = 0
    with pytest.raises(farflung.InputError, match="non-decreasing"):
        read(saved(lambda stream: sparse.save_npz(stream, matrix)))
    with pytest.raises(farflung.InputError, match="non-decreasing"):
        farflung.KNN().fit(matrix)


def test_a_blank_and_a_space_in_one_line_of_arff_shift_no_cell():
    attributes = "".join(f"@attribute {name} string\n" for name in "abc")
    assert read(f"@relation r\n{attributes}@data\nx,,y z\n")[0].rows() == [("x", None, "y z")]

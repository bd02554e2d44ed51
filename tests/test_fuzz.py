"""Damaged tables and models give an answer or a clear error. FUZZ_ROUNDS makes the run longer."""

import contextlib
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

import farflung
from farflung.cli.stream import Stream
from farflung.encoding.choices import Choices
from farflung.io.batch import Reading
from farflung.io.cells import Spelling
from farflung.io.places import live_batches, parts_at
from farflung.io.source import Source
from farflung.io.write import csv_bytes
from farflung.jobs.detect import find
from farflung.jobs.predict import Results
from farflung.jobs.prepare import chosen_method
from farflung.methods import METHODS
from farflung.model import file

pytestmark = pytest.mark.filterwarnings("ignore")

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 60))
MODELS = Path(__file__).parent / "models"
TABLE = pl.read_csv(MODELS / "new_rows.csv")
SCRAPS = [
    *(scrap.encode() for scrap in "\"',;\t|\n\r\0 #%{}[]:-.\\*^$é€٣²"),
    *(b"\xff", b"\xef\xbb\xbf", b"\xff\xfe", b"1e999", b"-inf", b"NaN", b"9" * 400, b"1e-320", b"0", b"null", b"true"),
    *(b"99:99", b"31/02/2024", b"0000-00-00", b"9999-12-31", b"\\ud800", b"@data\n", b"sep=\n", b"Total", b"1,5"),
]  # fmt: skip


def saved(write):
    write(stream := io.BytesIO())
    return stream.getvalue()


def zipped(stream, text):
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(zipfile.ZipInfo("t.csv"), text)


def samples():
    text, numbers = TABLE.write_csv(), TABLE.select(pl.selectors.numeric()).to_numpy()
    attributes = "".join(f"@attribute {name} string\n" for name in TABLE.columns)
    return {
        "csv": text.encode(),
        "european": ("A title\r\n\r\n" + TABLE.write_csv(separator=";", decimal_comma=True)).encode("utf-16"),
        "quoted": TABLE.write_csv(separator="\t", quote_style="always").encode(),
        "spaces": saved(lambda stream: np.savetxt(stream, numbers, "%8.2f")),
        "arff": f"@relation r\n{attributes}@data\n{text.partition(chr(10))[2]}".encode(),
        "jsonl": TABLE.write_ndjson().encode(),
        "json": TABLE.write_json().encode(),
        "gzip": gzip.compress(text.encode(), mtime=0),
        "npy": saved(lambda stream: np.save(stream, numbers)),
        "npz": saved(lambda stream: np.savez(stream, X=numbers, y=numbers[:, 0])),
        "parquet": saved(TABLE.write_parquet),
        "arrow": saved(TABLE.write_ipc),
        "xlsx": saved(TABLE.write_excel),
        "zip": saved(lambda stream: zipped(stream, text)),
        "zeek": ("#separator \\x09\n#fields\t" + TABLE.write_csv(separator="\t")).encode(),
        "json by column": TABLE.to_pandas().to_json().encode(),
    }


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


@pytest.mark.parametrize("kind", samples())
def test_damaged_tables(kind):
    sample, model = samples()[kind], file.load_model(MODELS / "knn.farflung")
    for seed in range(ROUNDS):
        data = damaged(sample, random.Random(seed))
        print(seed)
        with contextlib.suppress(farflung.InputError):
            findings = find(
                Source(parts_at(data, Reading())), Choices(), chosen_method("knn", n_neighbors=3, n_outliers=3)
            )
            assert np.isfinite(findings.top.scores).all() and csv_bytes(findings.typed_table(), header=True)
        with contextlib.suppress(farflung.InputError):
            if not isinstance(live := live_batches(io.BytesIO(data), Reading(expected=model.table_plan.names)), bytes):
                found = Stream(Results(model, False), Spelling()).results(live)
                assert all(results.table["score"].is_finite().all() for _, results in found)


def altered(value, chance):
    if isinstance(value, np.ndarray):
        forms = value[:0], value[1:], value.T, value[None], value * np.nan, -1.0 * value, value + 10**9 * np.int64(1)
        return chance.choice([*forms, *(value.astype(kind) for kind in (bool, "U3", complex, ">f4")), np.array(1)])
    if isinstance(value, dict | list) and value and chance.random() < 0.9:
        value = value.copy()
        key = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
        value[key] = altered(value[key], chance)
        if chance.random() < 0.1:
            del value[key]
        return value
    return chance.choice([None, 0, -1, 1, 2**31, 10**30, 1e308, float("nan"), "", "x", [], [1], {}, True])


@pytest.mark.parametrize("method", METHODS)
def test_models_that_were_altered_and_sealed_again(method, tmp_path):
    arrays, path = dict(np.load(MODELS / f"{method}.farflung")), tmp_path / "m"
    header = json.loads(arrays.pop("farflung").tobytes())
    for seed in range(ROUNDS):
        chance = random.Random(seed)
        parts = (altered(header, chance), arrays) if seed % 3 else (header, altered(arrays, chance))
        members = parts[1] if isinstance(parts[1], dict) else {}
        with path.open("w+b") as stream:
            np.savez(stream, farflung=np.frombuffer(json.dumps(parts[0]).encode(), np.uint8), **members)
            with zipfile.ZipFile(stream, "a") as archive:
                archive.comment = b"farflung sha256 " + b"0" * 64
            stream.write(file._digest(stream))
        print(seed)
        with contextlib.suppress(farflung.InputError):
            model = file.load_model(path)
            assert model.description() and model.expected_alarm_rate >= 0
            assert Results(model, False).of_batch(Spelling(), TABLE, 0)[1].table["score"].is_finite().all()

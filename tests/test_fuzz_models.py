"""A model file that was altered and sealed again is refused as it is loaded, or it works."""

import io
import json
import random
import re
import zipfile

import numpy as np
import pytest
from saved_models import MODELS, SAVED, new_rows
from test_fuzz import ROUNDS, SCRAPS, damaged

import farflung
from farflung.io.cells import Spelling
from farflung.jobs.predict import Results
from farflung.model import file
from farflung.server.app import _answer

pytestmark = pytest.mark.filterwarnings("ignore")

WHOLE_NUMBERS = [0, -1, 1, -2, 7, 2**31 - 1, -(2**31)]


def with_one_value_changed(array, chance):
    array = array.copy()
    part = array[chance.choice(array.dtype.names)] if array.dtype.names else array
    place = tuple(map(chance.randrange, part.shape))
    others = [np.nan, np.inf, 1e308, -1e308, 1e-320] * (part.dtype.kind == "f")
    part[place] = np.array(chance.choice([*WHOLE_NUMBERS, *others, part[place] + 1.0])).astype(part.dtype)
    return array


def altered(value, chance):
    if isinstance(value, np.ndarray):
        value = np.atleast_1d(value)
        if value.size and chance.random() < 0.7:
            return with_one_value_changed(value, chance)
        forms = [value[:0], value[1:], value[:-1], value[::-1], value.T, value[None], np.zeros_like(value), np.array(1)]
        if not value.dtype.names:
            forms += [
                value * np.nan,
                -1.0 * value,
                *(value.astype(kind) for kind in (bool, "U3", complex, ">f4", "i1")),
            ]
        return chance.choice(forms)
    if isinstance(value, dict | list) and value and chance.random() < 0.95:
        value = value.copy()
        keys = list(value) if isinstance(value, dict) else range(len(value))
        (key,) = chance.choices(keys, [1 + len(str(value[key])) ** 0.5 if "k" in keys else 1 for key in keys])
        value[key] = altered(value[key], chance)
        if chance.random() < 0.1:
            del value[key]
        return value
    return chance.choice([None, *WHOLE_NUMBERS, 10**30, 1e308, float("nan"), "", "x", [], [1], {}, True, False])


def seal(path, header, arrays):
    stream = io.BytesIO()
    members = arrays if isinstance(arrays, dict) else {}
    np.savez(stream, farflung=np.frombuffer(json.dumps(header).encode(), np.uint8), **members)
    with zipfile.ZipFile(stream, "a") as archive:
        archive.comment = b"farflung sha256 " + b"0" * 64
    stream.write(file._digest(stream))
    path.write_bytes(stream.getvalue())


def scores_of(model, rows):
    assert model.description() and model.expected_alarm_rate >= 0
    if model.plan is None:
        return model.scores(rows)
    scored = Results(model, False).of_batch(Spelling(), rows, 0)
    model.drifts(scored.tally)
    return scored.written.fields["score"].to_numpy()


@pytest.mark.parametrize("saved", SAVED, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_models_that_were_altered_and_sealed_again(saved, tmp_path):
    arrays, path, rows, answered = dict(np.load(saved)), tmp_path / "m", new_rows(saved), 0
    header = json.loads(arrays.pop("farflung").tobytes())
    seal(path, header, arrays)
    assert scores_of(file.load_model(path), rows).tolist() == scores_of(file.load_model(saved), rows).tolist()
    for seed in range(ROUNDS):
        print(seed)
        chance = random.Random(f"{saved.name} {seed}")
        seal(path, *((altered(header, chance), arrays) if seed % 2 else (header, altered(arrays, chance))))
        try:
            model = file.load_model(path)
        except farflung.ModelFileError:
            continue
        try:
            assert np.isfinite(scores_of(model, rows)).all()
            answered += 1
        except farflung.InputError as error:  # it may now want other columns, or other kinds of cell
            assert re.search("column|radians|no score", str(error))
    assert ROUNDS / 10 <= answered <= ROUNDS * 0.9


CELLS = [
    *(scrap.decode(errors="replace") for scrap in SCRAPS),
    *(None, True, 10**400, -1e308, 1e-320, [], [1], [[1.5]], [1, 2, 3, "4"], [1e308] * 4, {}, {"a": 1}, "[1,2,3,4]"),
    *("1 day, 99999999999999999999:00:00", "2024-02-30 25:61", "0001-01-01T00:00+23:59", "(1,5 €)", "<1e400", "12:00"),
]


@pytest.mark.parametrize("name", ["knn", "version-2/knn", "version-2/cof", "version-2/vectors-and-places/mixed"])
def test_a_request_s_odd_cell_is_scored_or_named_and_changes_no_other_row(name):
    model, answered = file.load_model(path := MODELS / f"{name}.farflung"), 0
    usual = new_rows(path).head(2).to_dicts()
    expected = _answer(model, json.dumps({"rows": usual}).encode(), True)[1].scores[0]
    for seed in range(2 * ROUNDS):
        chance = random.Random(seed)
        column = chance.choice(model.table_plan.names)
        cell = chance.choice([chance.choice(CELLS), damaged(str(usual[1][column]).encode(), chance).decode("latin-1")])
        body = json.dumps({"rows": [usual[0], usual[1] | {column: cell}], "reasons": True}).encode()
        try:
            scores = _answer(model, body, True)[1].scores
        except farflung.InputError as error:
            assert str(error).startswith("row 1 ") and repr(column) in str(error), seed
        else:
            assert scores[0] == expected and np.isfinite(scores[1]), seed
            answered += 1
    assert ROUNDS / 4 <= answered < 2 * ROUNDS

"""Of two full rows of words above the data, the lower one's cells say which is the header."""

import pytest
from tables import read

import farflung

BODIES = {
    "numbers": [f"{row}.5,{row * 7 % 31}" for row in range(40)],
    "ids": [f"P{row},{row * 7 % 31}" for row in range(40)],
    "levels": [f"{['north', 'south'][row % 2]},{row * 7 % 31}" for row in range(40)],
    "names": [f"{a}{b}n,{ord(a) * ord(b) % 31}" for a in "BDJKLMRS" for b in "aeiou"],
}


def lines(*some):
    return "\n".join(some) + "\n"


@pytest.mark.parametrize("gap", [[], [""], [","]])
@pytest.mark.parametrize(
    ("title", "header", "body"),
    [
        *((["Report,Sales"], "who,amount", body) for body in BODIES),
        *((["Acme,Sales"], "who,amount", body) for body in ("numbers", "ids", "levels")),
        (["Report,Sales"], "Name,Score", "names"),
        (["Acme,Sales"], "ID,amount", "ids"),
        (["Acme,Sales"], "width,Height", "numbers"),
        (["Acme,Sales", "Region,North"], "width,height", "numbers"),
    ],
)
def test_a_title_as_wide_as_the_table(title, gap, header, body):
    cells, notes = read(lines(*title, *gap, header, *BODIES[body]))
    assert (cells.columns, len(cells)) == (header.split(","), 40)
    assert [note.skipped for note in notes if "as a title" in note.text] == [len(title)]


def test_a_wider_title():
    cells, _ = read(lines("Acme,Sales,North", "shop,amount,tax", *(f"s,{row}" for row in BODIES["numbers"])))
    assert (cells.columns, len(cells)) == (["shop", "amount", "tax"], 40)


@pytest.mark.parametrize("gap", [[], [""]])
@pytest.mark.parametrize(
    ("first", "body"),
    [
        *(("Al,pending", body) for body in ("ids", "levels", "names")),
        ("Al,Not done", "names"),
        ("P77,clotted", "ids"),
        ("north,clotted", "levels"),
        ("lost,lost", "numbers"),
        ("ND,<LOD", "numbers"),
    ],
)
def test_a_first_record_with_a_word_for_a_number(gap, first, body):
    cells, notes = read(lines("patient,crp", *gap, first, *BODIES[body]))
    assert (cells.columns, cells.row(0), len(cells), notes) == (["patient", "crp"], tuple(first.split(",")), 41, [])


@pytest.mark.parametrize("body", ["ids", "names"])
def test_where_the_cells_do_not_tell(body):
    assert read(lines("patient,crp", "Al,clotted", *BODIES[body]))[0].shape == (41, 2)
    with pytest.raises(farflung.InputError, match=r"line 1 \(patient, crp\) or line 3 \(Al, clotted\) may be"):
        read(lines("patient,crp", "", "Al,clotted", *BODIES[body]))


@pytest.mark.parametrize("rows", [3, 50])
def test_a_zeek_log_with_spaces_at_the_ends_of_its_lines(rows):
    log = ["#separator \\x09", "#unset_field\t-", "#fields\tproto\tbytes", "#types\tstring\tcount"]
    log += [f"tcp\t{row or '-'}" for row in range(rows)]
    cells, _ = read(lines(*(f"{line}  " for line in log * 2)))
    assert cells.to_dict(as_series=False) == {
        "proto": ["tcp"] * 2 * rows,
        "bytes": [None, *map(str, range(1, rows))] * 2,
    }


@pytest.mark.parametrize(
    ("second", "is_row"),
    [
        ("(0.205),(1.043)", True),
        ("$5,$6", True),
        ("5%,7.5%", True),
        ("20°,€3", True),
        ("$000,(%)", False),
        ("m2,°C", False),
    ],
)
def test_a_number_with_a_sign_or_brackets_is_no_unit(second, is_row):
    cells, notes = read(lines("x,y", second, *BODIES["numbers"]))
    assert (len(cells), len(notes)) == (40 + is_row, 1 - is_row)

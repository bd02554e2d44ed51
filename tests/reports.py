"""What the tests of the reports share."""

import json

import numpy as np
import polars as pl
import pytest

from farflung.encoding.choices import Choices
from farflung.io.source import Source
from farflung.jobs.detect import find
from farflung.jobs.prepare import chosen_method
from farflung.report import write_findings

MARKUP = ["</script><script>ran=1</script>", "<!--<script>", "<img src=x onerror=ran=1>", "<b>b</b> &lt; %{x}"]


def findings_of(table, top=5, method="knn", **choices):
    source = Source.in_memory(pl.DataFrame(table))
    return find(source, Choices(**choices), chosen_method(method, n_neighbors=5, n_outliers=top))


def read(path):
    """The page without its scripts, and its data."""
    markup, rest = path.read_text("utf-8").split('<script type="application/json" id="data">', 1)
    return markup, json.loads(rest.split("</script>")[0], parse_constant=pytest.fail)


def payments(count=600):
    """Rows 8, 21 and 34 are wrong: in the distance, in the tax for their amount, and in the shop."""
    random = np.random.default_rng(0)
    amounts = random.uniform(20, 120, count).round(2)
    table = pl.DataFrame(
        {
            "id": [f"P{number:04}" for number in range(count)],
            "amount": amounts,
            "tax": (amounts * 0.2).round(2),
            "km": random.uniform(1, 90, count),
            "shop": random.choice(["north", "south"], count),
            "comment": [f"the note of payment {number} ends here" for number in range(count)],
        }
    )
    table[7, "km"], table[20, "amount"], table[20, "tax"], table[33, "shop"] = 9400.0, 110.0, 5.0, "fax"
    return table


def write_hostile(page):
    values = np.random.default_rng(0).normal(size=(40, 2))
    values[:4, 0] = 4000, -900, 200, -50
    ids = MARKUP + [f"id {number}" for number in range(36)]
    table = {"id": ids, MARKUP[3]: values[:, 0], MARKUP[0]: values[:, 1], MARKUP[2]: ids}
    findings = findings_of(table, id="id", ignore=[MARKUP[2]], scale="none")
    write_findings(findings, page, "</title>" + MARKUP[0], " ".join(MARKUP) + "\udcff\u202e")

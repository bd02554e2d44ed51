"""Whether drift stays quiet on fresh rows of real tables, and names a spoiled column within 200 rows."""

import warnings
from collections import defaultdict

import numpy as np
from harness import print_header, print_row
from spoiled_tables import is_label, is_measure, real_tables

import farflung

ROWS = 200
# What is done to a column, and which columns it is tried on.
FAULTS = {
    "a measure goes blank": (is_measure, lambda cells: np.nan),
    "a measure sticks at one value": (is_measure, lambda cells: cells.median()),
    "a measure times 100": (is_measure, lambda cells: cells * 100),
    "a measure times 1.609": (is_measure, lambda cells: cells * 1.609),
    "a measure times 1.609, where the upper quartile is under 3 times the lower": (
        lambda cells: is_measure(cells) and 0 < cells.quantile(0.75) < 3 * cells.quantile(0.25),
        lambda cells: cells * 1.609,
    ),
    "a category goes blank": (is_label, lambda cells: None),
    "a category's levels are renamed": (is_label, lambda cells: "new " + cells.astype(str)),
}


def outcomes(table, random):
    """A model is fitted on one half of a shuffled table, and shown the other."""
    training, fresh = table[: len(table) // 2], table[len(table) // 2 :]
    model = farflung.fit(training, "knn", scale="robust")  # drift depends on neither the method nor the scale
    yield f"quiet on {ROWS} fresh rows", model.drift(fresh[:ROWS]).empty
    yield "quiet on all fresh rows", model.drift(fresh).empty
    for fault, (suits, spoiled) in FAULTS.items():
        if names := [name for name in table if name in model.feature_names_in_ and suits(table[name])]:
            name = names[random.integers(len(names))]
            found = model.drift(fresh[:ROWS].assign(**{name: spoiled(fresh[name][:ROWS])}))
            yield f"named: {fault}", name in set(found["column"])


def main():
    warnings.simplefilter("ignore", farflung.FarflungWarning)
    results, random = defaultdict(list), np.random.default_rng(0)
    for _, table in real_tables("open"):
        for case, is_right in outcomes(table.sample(min(len(table), 10_000), random_state=0), random):
            results[case].append(is_right)
    print_header("case", "tables", "of")
    for case, found in results.items():
        print_row(case, str(sum(found)), str(len(found)))


if __name__ == "__main__":
    main()

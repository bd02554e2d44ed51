"""Learning a space from a table's values: each feature alone, then the relations, then the checks' tails."""

import numpy as np

from farflung._util.arrays import Array, evenly_spaced, require_memory
from farflung._util.threads import in_chunks
from farflung.encoding.learned.candidates import candidates
from farflung.encoding.learned.forests import Forest, Pupils, learn_forest, with_forests
from farflung.encoding.learned.formulas import learn_formula
from farflung.encoding.learned.groups import with_groups
from farflung.encoding.learned.layout import (
    FOLDS,
    FOREST,
    FORMULA,
    FORMULA_TERMS,
    HIGH,
    LEVEL,
    LINEAR,
    LOW,
    NONE,
    NUMBER,
    RARITY,
    SMALL,
    UNKNOWN,
    Layout,
)
from farflung.encoding.learned.notes import Notes
from farflung.encoding.learned.shapes import Feature, learn_features
from farflung.encoding.learned.space import Space
from farflung.encoding.learned.tails import CONSTANT_TAIL, tail_of, tail_of_rarity, tail_of_window

# These bound the work and the model's size, whatever the table's.
_MOST_ROWS, _FEWEST_ROWS, _MOST_CELLS = 16_384, 1000, 2_000_000
_MOST_FORMULAS, _FORMULA_ROWS = 256, 4096
_MOST_FORESTS, _ROWS_OF_ALL_FORESTS = 48, 200_000

_BYTES_A_CELL = 250  # measured; the notes on the sample are made several times over
_LEAST_SKILL = 0.15  # the share of a plain guess's error that a forest must save
_LEAST_SLACK = 0.05  # in ranks


def _some_rows(values: Array) -> Array:
    """An even sample that the order of the rows has no part in."""
    most = min(_MOST_ROWS, max(_FEWEST_ROWS, _MOST_CELLS // values.shape[1]))
    if len(values) <= most:
        return values
    digests = np.zeros(len(values), np.uint64)
    for column in values.T:
        # The leading digits alone, which a cell keeps however it was written.
        with np.errstate(over="ignore"):
            bits = (np.nan_to_num(column) + 0.0).astype(np.float32).view(np.uint32) * np.uint64(0x9E3779B97F4A7C15)
        digests += (bits ^ bits >> np.uint64(29)) * np.uint64(0xBF58476D1CE4E5B9)
    return values[np.argsort(digests)[evenly_spaced(len(values), most)]]


def _with_formulas(layout: Layout, notes: Notes, sources: dict[int, Array]) -> Layout:
    features, formulas = layout.features.copy(), list[Array]()
    is_number = (features["kind"] == NUMBER) & (features["unit"][:, LINEAR] > 0)
    measured = notes.measured[evenly_spaced(len(notes.measured), _FORMULA_ROWS)]
    for target in [target for target in sources if is_number[target]][:_MOST_FORMULAS]:
        numbers = sources[target][is_number[sources[target]]]
        if len(numbers) and (formula := learn_formula(features, measured, target, numbers)) is not None:
            features["formula"][target] = len(formulas)
            formulas.append(formula)
    return layout._replace(features=features, formulas=np.array(formulas, FORMULA_TERMS))


def _is_skilled(layout: Layout, notes: Notes, target: int, forest: Forest) -> bool:
    """Whether a forest beats a plain guess on the rows that it has not seen. Its slack is set from its errors."""
    feature, is_known = layout.features[target], notes.ranks[:, target] != UNKNOWN
    own, expected = notes.ranks[is_known, target], notes.expected[is_known, target, 1]
    if feature["kind"] == LEVEL:
        own = np.minimum(own, feature["common"])
        error, plain_error = np.mean(own != expected), 1 - np.bincount(own.astype(np.int64)).max() / len(own)
        forest.record["slack"] = error
    else:
        marks = layout.marks[feature["start"] :][: feature["size"]]
        error = np.abs(own - marks["rank"][np.searchsorted(marks["value"], expected)]).mean(dtype=np.float64)
        plain_error = np.abs(own - np.median(own)).mean(dtype=np.float64)
        forest.record["slack"] = _LEAST_SLACK + error
    return bool(error < (1 - _LEAST_SKILL) * plain_error)


def _with_forests(layout: Layout, values: Array, sources: dict[int, Array], threads: int) -> Layout:
    kinds = layout.features["kind"]
    targets = [target for target in sources if kinds[target] in (NUMBER, LEVEL)][:_MOST_FORESTS]
    layout.features["is_hashed"] = 0
    if not targets:
        return layout
    layout.features["is_hashed"][np.concatenate([targets, *map(sources.__getitem__, targets)])] = 1
    values = values[evenly_spaced(len(values), _ROWS_OF_ALL_FORESTS // len(targets))]
    notes = Space(layout).inspect(values, threads)[0]
    folds, first = np.full(len(values), NONE), np.unique(notes.hashes, return_index=True)[1]
    folds[first] = notes.hashes[first] % FOLDS
    pupils = Pupils(notes.ranks, folds)

    def job(start: int, stop: int) -> list[Forest | None]:
        return [learn_forest(layout.features, pupils, target, sources[target]) for target in targets[start:stop]]

    grown = (forest for some in in_chunks(job, len(targets), threads, 1, step="Learning") for forest in some)
    forests = {target: forest for target, forest in zip(targets, grown, strict=True) if forest is not None}
    notes = Space(with_forests(layout, forests)).inspect(values, threads)[0]
    skilled = {target: forest for target, forest in forests.items() if _is_skilled(layout, notes, target, forest)}
    return with_forests(layout, skilled)


def learn_space(features: list[Feature], values: Array, threads: int, census: Array | None = None) -> Space:
    """`values` has a column for each feature, with NaN for a blank number and a level's place for a category.

    If they are only a sample, the `census` has some rows of every group.
    """
    layout = learn_features(features, values, threads)
    if layout.features["is_key"].any():
        layout = with_groups(layout, values if census is None else census)
    rows, values = len(values), _some_rows(values)
    require_memory(_BYTES_A_CELL * values.size, f"Learning {len(features):,} columns", 'Use `scale="robust"`.')
    notes = Space(layout).inspect(values, threads)[0]
    order = np.argsort(notes.hashes, kind="stable")
    values, notes = values[order], notes._replace(measured=notes.measured[order], ranks=notes.ranks[order])

    found = candidates(layout.features, notes.ranks, threads)
    best_first = sorted(range(len(found)), key=lambda target: -found[target][0])
    sources = {
        target: found[target][1] for target in best_first if len(found[target][1]) and not features[target].is_key
    }
    for target in [target for target in sources if layout.features["spans"][target] != NONE]:  # its group is known
        sources[target] = sources[target][layout.features["is_key"][sources[target]] == 0]
    sources = {target: some for target, some in sources.items() if len(some)}
    layout = _with_forests(_with_formulas(layout, notes, sources), values, sources, threads)

    del notes
    deviations = Space(layout).inspect(values, threads)[0].surprises
    for place, (record, feature) in enumerate(zip(layout.features, features, strict=True)):
        misses = (
            layout.forests["slack"][record["forest"]] if feature.kind == LEVEL and record["forest"] != NONE else None
        )
        for check in (HIGH, LOW, SMALL, FORMULA, FOREST):
            record["tails"][check] = tail_of(deviations[:, place, check], check, misses)
        record["tails"][RARITY] = tail_of_rarity(rows)
        if feature.kind != LEVEL and not record["unit"][LINEAR]:
            record["tails"][[HIGH, LOW]] = CONSTANT_TAIL
        if feature.window is not None:
            earliest, latest, unit = feature.window
            record["tails"][HIGH] = tail_of_window((latest - record["usual"][1]) / unit)
            record["tails"][LOW] = tail_of_window((record["usual"][1] - earliest) / unit)
    return Space(layout)

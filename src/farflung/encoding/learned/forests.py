"""Relations of any form, among numbers, levels and dates, from a small forest for each feature.

A row's values choose one of four folds, and it is judged by trees that were grown without that fold. So a wrong cell
cannot vouch for itself, and training rows and new rows are on one scale. As in the search, only one copy of a row is
left out.
"""

from typing import NamedTuple

import numpy as np

from farflung._util.arrays import Array
from farflung.encoding.learned.layout import (
    FOLDS,
    FOREST_INPUTS,
    FOREST_ROOTS,
    LEVEL,
    NODE,
    NONE,
    TREES,
    UNKNOWN,
    Layout,
    Record,
)
from farflung.encoding.learned.trees import Lesson, bench_for, grow_tree

_FEWEST_ROWS = 40
_MOST_LEAVES = 1024  # about; more rows give larger leaves
_MOST_ORDERED = 1 << 13  # levels of an input
_SCOUTS = 4
_LEAST_SHARE = 0.03  # of the best input's gain, for another to be kept


class Forest(NamedTuple):
    """Its places in `orders` and `nodes` count from 0."""

    record: Record
    orders: Array
    nodes: Array


class Pupils(NamedTuple):
    """The rows that forests are grown on."""

    ranks: Array
    folds: Array  # NONE for the later copies of a row


def _order_of_levels(levels: Array, targets: Array, count: int) -> Array:
    """Each level's place among the others by its rows' mean target, so that a tree can split them in two."""
    rows = np.bincount(levels, minlength=count)[:count]
    means = np.bincount(levels, targets, count)[:count] / np.maximum(rows, 1)
    places = np.argsort(np.argsort(means, kind="stable")) / count
    return np.where(rows >= 2, places, UNKNOWN).astype(np.float32)


def _lesson(features: Array, pupils: Pupils, target: int, sources: Array, fold: int) -> tuple[Lesson, list[Array]]:
    """What one fold's trees learn from, and the order of the levels of each source."""
    feature, targets = features[target], pupils.ranks[:, target]
    levels = int(feature["common"]) + 1 if feature["kind"] == LEVEL else 0
    targets = np.minimum(targets, levels - 1) if levels else targets  # the rare levels are one
    rows = np.flatnonzero((targets != UNKNOWN) & (pupils.folds != fold))
    rows = rows[np.argsort(targets[rows], kind="stable")]
    inputs, orders = np.ascontiguousarray(pupils.ranks[np.ix_(rows, sources)].T), []
    for values, source in zip(inputs, features[sources], strict=True):
        order = np.empty(0, np.float32)
        if source["kind"] == LEVEL:
            count = min(int(source["size"]), _MOST_ORDERED)
            codes = np.minimum(values, count).astype(np.int64)
            order = _order_of_levels(codes, targets[rows], count)
            values[:] = np.append(order, UNKNOWN)[codes]
        orders.append(order)
    return Lesson(inputs, targets[rows], levels, max(2, len(rows) // _MOST_LEAVES)), orders


def _grown(lesson: Lesson, seeds: range) -> tuple[list[Array], Array]:
    """The trees, and what each input gained in them."""
    bench, room = bench_for(lesson), np.empty(2 * len(lesson.targets), NODE)
    return [room[: grow_tree(lesson, bench, seed, room)].copy() for seed in seeds], bench.gains


def learn_forest(features: Array, pupils: Pupils, target: int, sources: Array) -> Forest | None:
    """A few trees on all of `sources` tell which matter, and the forest is grown on those."""
    is_known = pupils.ranks[:, target] != UNKNOWN
    if min(np.count_nonzero(is_known & (pupils.folds != fold)) for fold in range(FOLDS)) < _FEWEST_ROWS:
        return None
    gains = _grown(_lesson(features, pupils, target, sources, 0)[0], range(_SCOUTS))[1]
    best = np.argsort(-gains, kind="stable")[:FOREST_INPUTS]
    if not len(sources := sources[best[gains[best] > _LEAST_SHARE * gains.max()]]):
        return None

    trees, orders = [], []
    for fold in range(FOLDS):
        lesson, own_orders = _lesson(features, pupils, target, sources, fold)
        trees += _grown(lesson, range(fold * TREES, (fold + 1) * TREES))[0]
        orders.append(own_orders)
    record, sizes = np.zeros(1, FOREST_ROOTS)[0], np.array(list(map(len, trees)))
    record["inputs"], record["slack"] = NONE, 1.0
    record["inputs"][: len(sources)] = sources
    record["ordered"][: len(sources)] = list(map(len, orders[0]))
    record["orders"] = FOLDS * (record["ordered"].cumsum() - record["ordered"])
    record["roots"] = (roots := sizes.cumsum() - sizes).reshape(FOLDS, TREES)
    nodes = np.concatenate(trees)
    nodes["child"] += np.repeat(roots, sizes)
    return Forest(record, np.concatenate([run for runs in zip(*orders, strict=True) for run in runs]), nodes)


def with_forests(layout: Layout, forests: dict[int, Forest]) -> Layout:
    """A layout that has just these forests, by their targets."""
    features, records = layout.features.copy(), np.array([forest.record for forest in forests.values()], FOREST_ROOTS)
    features["forest"] = NONE
    features["forest"][list(forests)] = np.arange(len(forests))
    orders = np.concatenate([np.empty(0, np.float32), *(forest.orders for forest in forests.values())])
    nodes = np.concatenate([np.empty(0, NODE), *(forest.nodes for forest in forests.values())])
    first_order = first_node = 0
    for record, forest in zip(records, forests.values(), strict=True):
        record["orders"] += first_order
        record["roots"] += first_node
        nodes["child"][first_node : first_node + len(forest.nodes)] += first_node
        first_order, first_node = first_order + len(forest.orders), first_node + len(forest.nodes)
    return layout._replace(features=features, forests=records, orders=orders, nodes=nodes)

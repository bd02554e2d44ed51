"""The learned space's kernels in plain Python, one cell at a time. It imports nothing from the package."""

import math
import statistics
from collections import Counter

import numpy as np

NUMBER, LEVEL, INSTANT, CLOCK = range(4)
LEAF = 6


def mixed(bits):
    bits = (bits ^ bits >> 31) * 0x9E3779B97F4A7C15 % 2**64
    bits = (bits ^ bits >> 29) * 0xBF58476D1CE4E5B9 % 2**64
    return bits ^ bits >> 32


def measured(feature, value, measure):
    gap = value - feature["usual"][1]
    if math.isnan(value) or abs(gap) <= feature["noise"]:
        return gap * 0
    if not feature["unit"][measure]:
        return math.copysign(5, gap)
    gap = math.asinh(value / feature["knee"]) - feature["centre"][1] if measure else gap
    return float(np.clip(gap / feature["unit"][measure], -1e100, 1e100))


class Cell:
    def __init__(self, space, feature, value):
        self.feature, self.value, self.marks = feature, value, space.marks[feature["start"] :][: feature["size"]]
        self.deviations, self.expected, self.rank, self.mark, self.is_new = {}, [], -1, 1 << 30, False
        if math.isnan(value):
            self.deviations[5] = feature["blank_rarity"]
        elif feature["kind"] == LEVEL:
            self.is_new = value >= len(self.marks) - 1
            self.rank = self.mark = int(value if value < len(self.marks) else feature["future"][2])
            self.deviations[5] = float(self.marks["rarity"][self.mark])
        else:
            own = measured(feature, self.standing, feature["measure"])
            self.deviations |= {0: max(own, 0), 1: max(-own, 0)}
            if feature["is_positive"]:
                self.deviations[2] = max(-measured(feature, value, 1), 0) * feature["unit"][1]
            known = self.marks["value"]
            self.mark = int(np.sum(value > known[:-1] + 0.4931 * np.diff(known)))
            self.rank = float(self.marks["rank"][self.mark])
            has_mark = abs(value - known[self.mark]) <= 1e-7 * abs(value) + feature["noise"]
            self.is_new = not has_mark and (
                feature["is_discrete"] or not min(feature["seen"]) <= value <= max(feature["seen"])
            )
            if feature["other_rarity"]:
                self.deviations[5] = float(self.marks["rarity"][self.mark]) if has_mark else feature["other_rarity"]

    @property
    def standing(self):
        low, high, recent = self.feature["future"]
        return recent if low < self.value <= high else self.value


def check_formula(formula, cell, cells):
    measure, feature = formula["measure"], cell.feature
    terms = [
        measured(cells[source].feature, cells[source].value, measure) for source in formula["inputs"] if source >= 0
    ]
    blanks = [place for place, term in enumerate(terms) if math.isnan(term)]
    variant = blanks[0] if blanks else -1
    if len(blanks) < 2 and formula["trust"][variant]:
        factors = formula["terms"][variant]
        predicted = factors[-1] + np.nansum(factors[: len(terms)] * terms)
        cell.deviations[3] = abs(measured(feature, cell.value, measure) - predicted) * formula["trust"][variant]
        value = feature["centre"][measure] + predicted * feature["unit"][measure]
        with np.errstate(over="ignore"):
            cell.expected.append(np.sinh(value) * feature["knee"] if measure else value)


def check_forest(space, forest, cell, cells, fold):
    inputs = []
    for source, start, run in zip(forest["inputs"], forest["orders"], forest["ordered"], strict=True):
        rank = cells[source].rank
        if source >= 0 and cells[source].feature["kind"] == LEVEL:
            rank = space.orders[start + fold * run + rank] if 0 <= rank < run else -1
        inputs.append(rank)
    leaves = []
    for number in forest["roots"][fold]:
        while (node := space.nodes[number])["input"] != LEAF:
            number = node["child"] + (inputs[node["input"]] > node["value"])
        leaves.append((float(node["value"]), float(node["spread"])))
    if cell.feature["kind"] == LEVEL:
        if 0 <= cell.rank < cell.feature["common"]:
            chance = statistics.mean(1 - others if level == cell.rank else others for level, others in leaves)
            cell.deviations[4] = -math.log(min(chance + 0.005, 1))
        return
    middle, ranks = statistics.median(vote for vote, _ in leaves), cell.marks["rank"]
    cell.expected.append(cell.marks["value"][np.sum(middle > (ranks[1:] + ranks[:-1]).astype(float) / 2)])
    if cell.rank >= 0:
        spread = statistics.mean(own + abs(vote - middle) for vote, own in leaves)
        cell.deviations[4] = abs(cell.rank - middle) / (spread + forest["slack"])


def plain_coordinates(space, cell):
    feature = cell.feature
    if feature["kind"] == LEVEL:
        codes = space.codes[feature["codes"] + cell.rank * feature["width"] :][: feature["width"]]
        return list(codes) if 0 <= cell.rank < feature["common"] else [0] * feature["width"]
    value = [*cell.expected, feature["usual"][1]][0] if math.isnan(cell.value) else cell.standing
    if feature["kind"] == CLOCK:
        return [math.sin(value / 12 * math.pi), math.cos(value / 12 * math.pi)]
    return [np.clip(measured(feature, value, feature["measure"]), -5, 5)] * int(feature["kind"] == NUMBER)


def point(space, values):
    """One row's coordinates."""
    cells = [Cell(space, feature, value) for feature, value in zip(space.features, values, strict=True)]
    hashes = (mixed(cell.mark + 1 + (len(cell.marks) << 32)) for cell in cells if cell.feature["is_hashed"])
    fold = mixed(sum(hashes) % 2**64) % 4
    is_later = any(cell.is_new and cell.feature["tells_time"] for cell in cells)
    plain, axes = [], np.zeros(3)
    for cell in cells:
        feature = cell.feature
        if feature["formula"] >= 0:
            check_formula(space.formulas[feature["formula"]], cell, cells)
        if feature["forest"] >= 0:
            forest = space.forests[feature["forest"]]
            inputs = [cells[source] for source in forest["inputs"] if source >= 0]
            is_out_of_date = is_later and any(other.feature["tells_time"] for other in [cell, *inputs])
            if not is_out_of_date and not any(other.is_new for other in inputs):
                check_forest(space, forest, cell, cells, fold)
        plain += [coordinate * feature["weight"] for coordinate in plain_coordinates(space, cell)]
        sizes = np.zeros(3)
        for check, deviation in cell.deviations.items():
            axis = [0, 0, 0, 1, 1, 2][check]
            excess = feature["tails"][check] @ [1, deviation] - [3.9, 2.8, 4.0][axis]
            excess = 4 + [1.2, 0.2, 0.2][axis] * math.log(excess / 4) if excess > 4 else excess
            sizes[axis] = np.fmax(sizes[axis], [1.2, 1.85, 2.9][axis] * excess)
        axes[sizes.argmax()] += (sizes.max() * feature["weight"]) ** 2
    return [*plain, *(np.sqrt(axes) * max(len(cells) / 50, 1) ** 0.4)]


def squared_error(targets, is_level):
    if is_level:
        return len(targets) - sum(count**2 for count in Counter(targets).values()) / len(targets)
    return float(np.var(targets, dtype=float) * len(targets))


def tree(inputs, targets, is_level, fewest, seed):
    """The nodes, as (input, value, child, spread). `targets` are rising."""
    nodes = [None]

    def threshold_of(values, start):
        first, *others = (values[mixed(start + draw) % len(values)] for draw in range(7))
        other = next((other for other in others if other != first), None)
        return None if other is None else -0.5 if min(first, other) == -1 else (first + other) / np.float32(2)

    def grow(number, rows):
        own, splits = targets[rows], []
        error = squared_error(own, is_level)
        for turn in range(max(len(inputs), 6) * (own[0] != own[-1])):
            source, values = turn % len(inputs), inputs[turn % len(inputs), rows]
            if source == 0 and any(split[0] > 2.503 * error / len(rows) + 1e-8 for split in splits):
                break
            if (threshold := threshold_of(values, (seed << 40) + (number << 12) + (turn << 4))) is not None:
                sides = rows[values <= threshold], rows[values > threshold]
                if min(map(len, sides)) >= fewest:
                    gain = error - sum(squared_error(targets[side], is_level) for side in sides)
                    splits.append((round(gain, 9), source, threshold, sides))
        gain, source, threshold, sides = max(splits, key=lambda split: split[0], default=(0, 0, 0, 0))
        if gain > 2.503 * error / len(rows) + 1e-8:
            child = len(nodes)
            nodes[number] = source, threshold, child, 0
            nodes.extend([None, None])
            grow(child, sides[0])
            grow(child + 1, sides[1])
        elif is_level:
            level, count = Counter(own).most_common(1)[0]
            nodes[number] = LEAF, level, number, (len(own) - count + 0.1) / (len(own) + 0.2)
        else:
            nodes[number] = LEAF, np.median(own), number, np.abs(own - np.median(own)).sum() / max(len(own) - 1, 1)

    grow(0, np.arange(len(targets)))
    return nodes


def share_explained(groups, targets):
    """Of each column of targets, whose squares add up to 1, before any allowance for chance."""
    return sum(targets[groups == group].sum(axis=0) ** 2 / np.sum(groups == group) for group in set(groups))


def within_group(members, value, within, between):
    """How far a value lies from the other members of its group, all on the group's scale."""
    others = sorted(members)
    if np.float32(value) in others:
        others.remove(np.float32(value))
    if not others:
        return value / math.hypot(within, between)
    count, others = len(others), list(map(float, others))
    low, middle, high = others[(count - 1) // 20], statistics.median(others), others[-1 - (count - 1) // 20]
    side = high - middle if value > middle else middle - low
    spread = statistics.mean([side, (high - low) / 2]) / min(0.8 + count / 12, 1.7)
    variance = ((count - 1) * spread**2 + 3 * within**2) / (count + 2)
    trust = 1 / (1 + 1.5 * variance / count / between**2)
    t = (value - trust * middle) / math.sqrt(variance * (1 + 1.5 * trust / count))
    return math.copysign(math.sqrt((count + 8) * math.log(1 + t * t / (count + 8))), t)

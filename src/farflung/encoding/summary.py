"""A plan in a few lines of text."""

import itertools
import math
import re

from farflung.encoding.columns import Category, Column, level_of
from farflung.encoding.learned.space import Space
from farflung.io.cells import shorten

_COMPARED_ROLES = ("group", "number", "category", "date", "vector", "place", "constant")
_OTHER_ROLES = ("identifier", "free text", "empty", "ignored")
_SHORTEST_RUN = 6
_OFTEN = 0.01
_MOST_RELATIONS, _MOST_INPUTS = 12, 3


def _listed(names: list[str]) -> str:
    """Every name, with a run of numbered ones given by its ends."""

    def run_of(item: tuple[int, str]) -> object:
        place, name = item
        match = re.fullmatch(r"(.*?)(\d{1,9})", name)
        return (match[1], int(match[2]) - place) if match else place

    runs = ([name for _, name in run] for _, run in itertools.groupby(enumerate(names), run_of))
    return ", ".join(f"{run[0]} to {run[-1]}" if len(run) >= _SHORTEST_RUN else ", ".join(run) for run in runs)


def _relations(space: Space, names: list[str]) -> str:
    """Columns that predict each other are named once, together."""
    found: dict[frozenset[str], str] = {}
    for place, name in enumerate(names):
        formula, forest = space.inputs_of(place)
        if inputs := list(dict.fromkeys(names[source] for source in formula + forest))[:_MOST_INPUTS]:
            found.setdefault(frozenset([name, *inputs]), f"{name} from {', '.join(inputs)}")
    more = f"; and {len(found) - _MOST_RELATIONS:,} more relations" * (len(found) > _MOST_RELATIONS)
    return "; ".join(list(found.values())[:_MOST_RELATIONS]) + more


def _learned(columns: list[Column], space: Space, owners: list[str]) -> dict[str, str]:
    features, names = space.layout.features, list(map(shorten, owners))
    blanks = {
        name: math.exp(-feature["blank_rarity"])
        for name, feature in zip(names, features, strict=True)
        if feature["has_blanks"]
    }
    moving = [name for name, future in zip(names, features["future"], strict=True) if future[1] > future[0]]
    for column in columns:
        if isinstance(column, Category) and column.role != "group":
            missing = (
                count for level, count in zip(column.levels[:100], column.counts, strict=False) if not level_of(level)
            )
            blanks[shorten(column.name)] = sum(missing) / sum(column.counts)
            moving += [shorten(column.name)] * column.moves_on
    return {
        "relations": _relations(space, names),
        "often blank": ", ".join(f"{name} ({share:.0%})" for name, share in blanks.items() if share >= _OFTEN),
        "moves on with time": _listed(moving),
    }


def summary(columns: list[Column], weights: dict[str, float], space: Space | None, owners: list[str]) -> list[str]:
    """`owners` names the column of each of the space's features."""
    lines = {}
    for role in _COMPARED_ROLES + _OTHER_ROLES:
        names = [
            shorten(column.name) + (f" (×{weights[column.name]:g})" if weights.get(column.name) else "")
            for column in columns
            if column.role == role
        ]
        lines[role + " (not compared)" * (role in _OTHER_ROLES)] = _listed(names)
    lines |= {} if space is None else _learned(columns, space, owners)
    return [f"{title}: {text}" for title, text in lines.items() if text]

"""Making a partition inside the task that uses it.

Left as a task of its own, a partition is often made on one worker and then sent to another that happens to be idle.
"""

import uuid
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

from dask.core import get, get_dependencies
from dask.delayed import Delayed, delayed
from dask.highlevelgraph import HighLevelGraph

# Turns `job, *arguments` into the one task `job(partition, *arguments)`.
Applier = Callable[..., Delayed]


def applier_of(block: Delayed) -> Applier:
    return lambda job, *arguments: delayed(job)(block, *arguments)


class _Recipe:
    """The tasks that serve one partition alone, and the keys of the other tasks that they need."""

    def __init__(self, key: Any, graph: dict[Any, Any], is_private: Callable[[Any], bool]) -> None:
        self.key, self.tasks, needs, pending = key, {}, set(), [key]
        while pending:
            if is_private(key := pending.pop()):
                self.tasks[key] = graph[key]
                pending += get_dependencies(graph, key)
            else:
                needs.add(key)
        self.needs = list(needs)

    def follow(self, needed: list[Any], job: Callable[..., Any], *arguments: Any) -> Any:
        (block,) = get(self.tasks, [self.key], dict(zip(self.needs, needed, strict=True)))
        return job(block, *arguments)


def fusing_appliers(blocks: list[Delayed]) -> list[Applier]:
    graphs = {id(block.dask): block.dask for block in blocks}.values()
    if any(layer.annotations for graph in graphs for layer in getattr(graph, "layers", {}).values()):
        return list(map(applier_of, blocks))  # only the scheduler can honour those
    graph = {key: task for some in graphs for key, task in some.items()}
    needs = {key: get_dependencies(graph, key).union(getattr(graph[key], "dependencies", ())) for key in graph}
    uses = Counter([*(key for keys in needs.values() for key in keys), *(block.key for block in blocks)])

    def is_private(key: Any) -> bool:
        """A future needs itself, or a key that the graph lacks."""
        return uses[key] == 1 and all(other != key and other in graph for other in needs[key])

    recipes = [_Recipe(block.key, graph, is_private) for block in blocks]
    inside, name = {key for recipe in recipes for key in recipe.tasks}, f"shared-{uuid.uuid4().hex}"
    rest = HighLevelGraph({name: {key: task for key, task in graph.items() if key not in inside}}, {name: set()})
    return [
        partial(delayed(recipe.follow), [Delayed(key, rest, layer=name) for key in recipe.needs])
        if recipe.tasks
        else applier_of(block)
        for block, recipe in zip(blocks, recipes, strict=True)
    ]

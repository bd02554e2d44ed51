"""A fitted model's nearest training rows, as scikit-learn's `kneighbors` gives them."""

from typing import Any

from farflung._util.arrays import Array
from farflung._util.checks import check_count
from farflung._util.errors import InputError
from farflung.model.model import Model
from farflung.search import FromTable, row_lists


def nearest_training_rows(model: Model, table: Any | None, k: int | None) -> tuple[Array, Array]:
    """The distances and the row numbers. Without a table, they are the kept rows' own, and leave each row out."""
    is_own, most = table is None, len(model.rows) - (table is None)
    k = min(model.learned.k, most) if k is None else k
    check_count("n_neighbors", k)
    if k > most:
        raise InputError(f"`n_neighbors={k}` is more than the {most} {'other ' * is_own}rows that the model keeps")
    searcher, rows = model.method.space(model.index, model.learned, None if is_own else model.numbers(table))
    queries = searcher.all_positions() if rows is None else FromTable(rows)
    parts = searcher.nearest(queries, int(k), ties=False, count_self=not is_own) if len(queries) else []
    _, numbers, distances = row_lists(searcher.distinct, parts, int(k), of_training=is_own)
    numbers = numbers if model.learned.support is None else model.learned.support[numbers]
    return distances.reshape(-1, k), numbers.reshape(-1, k)

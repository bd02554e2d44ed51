"""Sparse matrices, checked, in a form that the code between the user and the searcher can pass on like an array."""

from dataclasses import dataclass
from typing import Any, NoReturn, cast

import numpy as np
lazy from scipy.sparse import csr_array

from farflung._util.arrays import Array, ranges, require_memory
from farflung._util.checks import LARGEST, as_numbers, bad_number, check_table, is_sparse
from farflung._util.errors import InputError

_MOST_COLUMNS = (1 << 31) - 1


def checked(matrix: Any) -> Any:
    """A SciPy matrix whose indices are in bounds. Neither SciPy's loops nor the kernels look."""
    if hasattr(matrix, "check_format"):
        if matrix.indptr.min(initial=0) < 0 or (np.diff(matrix.indptr) < 0).any():  # SciPy skips this if it ends in 0
            raise ValueError("indptr must be a non-decreasing sequence")
        matrix.check_format(full_check=True)
    return matrix


@dataclass(eq=False)
class SparseRows:
    """Compressed rows with rising columns. It has as much of an array's interface as picks whole rows."""

    offsets: Array  # int64
    columns: Array  # uint32
    values: Array  # float64
    width: int

    @staticmethod
    def of(table: Any, keep_zeros: bool = False, fewest_rows: int = 0) -> SparseRows:
        """A private copy of a SciPy matrix or an array."""
        check_table(table, fewest_rows)
        if table.shape[1] > _MOST_COLUMNS:
            raise InputError(f"the matrix has {table.shape[1]:,} columns, and at most {_MOST_COLUMNS:,} are taken")
        try:
            matrix = csr_array(checked(table.copy()) if is_sparse(table) else table, dtype=np.float64)
        except ValueError as error:
            raise InputError(f"the sparse matrix is malformed: {error}") from None
        matrix.sum_duplicates()
        if not keep_zeros:
            matrix.eliminate_zeros()
        rows = SparseRows(matrix.indptr.astype(np.int64), matrix.indices.astype(np.uint32), matrix.data, table.shape[1])
        if not (rows.values.min(initial=0) >= -LARGEST and rows.values.max(initial=0) <= LARGEST):
            entry = np.argmin(np.abs(rows.values) <= LARGEST)
            raise bad_number(table, rows.owners()[entry], rows.columns[entry], rows.values[entry])
        return rows

    def arrays(self) -> dict[str, Array]:
        """For a model file."""
        parts = {"offsets": self.offsets, "columns": self.columns, "values": self.values, "shape": np.array(self.shape)}
        return {f"sparse/{name}": array for name, array in parts.items()}

    @staticmethod
    def from_arrays(arrays: dict[str, Array], metric: object) -> Array:
        values, columns, offsets, shape = (
            arrays[f"sparse/{name}"] for name in ("values", "columns", "offsets", "shape")
        )
        return as_rows(csr_array((values, columns, offsets), shape=tuple(shape)), metric)

    def as_array(self) -> Array:
        """Itself, for code that only picks rows."""
        return cast(Array, self)

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("sparse rows are never made dense by accident")

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.width

    def owners(self) -> Array:
        """The row of each entry."""
        return np.repeat(np.arange(len(self)), np.diff(self.offsets))

    def __getitem__(self, rows: Array | slice) -> SparseRows:
        starts, stops = self.offsets[:-1][rows], self.offsets[1:][rows]
        entries, offsets = ranges(starts, stops), np.append(0, (stops - starts).cumsum())
        return SparseRows(offsets, self.columns[entries], self.values[entries], self.width)

    def take(self, rows: Array, axis: int = 0) -> SparseRows:
        return self[rows]

    def copy(self) -> SparseRows:
        return self  # nothing writes to it

    def __matmul__(self, vector: Array) -> Array:
        return np.bincount(self.owners(), self.values * vector[self.columns], len(self))

    def dense(self, columns: Array | None = None) -> Array:
        """As an array of all columns, or of some rising ones that hold every entry."""
        width = self.width if columns is None else len(columns)
        require_memory(8.0 * len(self) * width, "These rows, made dense,", "Fit the model on a sparse matrix too.")
        table = np.zeros((len(self), width))
        table[self.owners(), self.columns if columns is None else columns.searchsorted(self.columns)] = self.values
        return table


def as_rows(
    table: Any, metric: object, *, fewest_rows: int = 1, flat_is_column: bool = False, threads: int = 1
) -> Array:
    """`as_numbers`, but a sparse matrix stays sparse. In a matrix of distances, a stored 0 is a distance."""
    if not is_sparse(table):
        return as_numbers(table, fewest_rows=fewest_rows, flat_is_column=flat_is_column, threads=threads)
    return SparseRows.of(table, str(metric).lower() == "precomputed", fewest_rows).as_array()

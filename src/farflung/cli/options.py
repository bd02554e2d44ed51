"""Options that several commands share."""

import csv
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter, validators

from farflung._util.errors import InputError
from farflung._util.files import refuse_overwriting
from farflung.encoding.choices import Choices
from farflung.encoding.plan import Plan
from farflung.encoding.scaling import Scale
from farflung.io.batch import Reading
from farflung.io.cells import DateOrder, DecimalMark, Spelling
from farflung.io.places import local_paths, parts_at
from farflung.io.source import Source
from farflung.io.write import output_format
from farflung.jobs.prepare import chosen_method
from farflung.methods import METHODS
from farflung.methods.base import Method

Cluster = Annotated[str | None, Parameter(help="`local`, or the address of a Dask scheduler.")]
Count = Annotated[int, Parameter(validator=validators.Number(gte=1))]
Data = Annotated[
    str,
    Parameter(
        help="A file, a folder, a pattern, an s3:// or database URL, or `-` for standard input.",
        allow_leading_hyphen=True,
    ),
]
Device = Annotated[
    str | None, Parameter(help="`cuda` or `cuda:1` searches on a GPU, under euclidean or cosine. The default is `cpu`.")
]
Jobs = Annotated[int | None, Parameter(help="The number of threads. The default is all cores.")]
MaxPer = Annotated[
    str | None, Parameter(help="List only the highest row for each value of this column, or for each day of a date.")
]
Neighbors = Annotated[Count, Parameter(name=["-k", "--neighbors"], help="The number of neighbours.")]
MethodName = Annotated[str, Parameter(help=f"One of {', '.join(METHODS)}.")]
Output = Annotated[
    Path | None, Parameter(name=["-o", "--output"], help="A .csv, .tsv, .jsonl, .parquet or .xlsx file to write.")
]
Report = Annotated[Path | None, Parameter(help="An HTML report to write.")]


@Parameter(name="*", group="Method")
@dataclass(kw_only=True)
class Tuning:
    """The methods' options, each None unless it is given."""

    aggregate: Annotated[
        str | None,
        Parameter(
            help="For knn, solving-set: the `sum` of the k smallest distances (the default), their `mean` or "
            "`median`, or the `kth` alone."
        ),
    ] = None
    count_self: Annotated[
        bool | None,
        Parameter(help="For knn, solving-set: count a training row among its own neighbours, as the paper does."),
    ] = None
    kind: Annotated[
        str | None,
        Parameter(
            help="For solving-set: `robust` (the default) labels every training row as knn does, `plain` may also flag "
            "some of its own rows, and `minimal` is robust with no row to spare."
        ),
    ] = None
    batch_size: Annotated[
        int | None, Parameter(help="For solving-set: the fewest rows that join in a round. The default is k.")
    ] = None
    greediness: Annotated[
        float | None,
        Parameter(help="For solving-set: the share of a batch picked by score, and not at random. The default is 0.5."),
    ] = None
    max_extra_alarms: Annotated[
        float | Literal["auto", "none"] | None,
        Parameter(
            help="For solving-set: a robust set grows until its extra alarms are within this share of new rows. `auto` "
            "(the default) is a quarter of the share flagged, and at least 0.0005. `none` gives the paper's set."
        ),
    ] = None
    random_state: Annotated[
        int | None, Parameter(help="For solving-set, ensemble: the seed. The default is 0.", name="--seed")
    ] = None
    radius: Annotated[
        float | None, Parameter(help="For db-outlier: flag a row with fewer than k others within this distance.")
    ] = None
    bandwidth: Annotated[
        float | None, Parameter(help="For rdos, ddpos: the kernel's width. The default is the median k-th distance.")
    ] = None
    scope: Annotated[
        str | None,
        Parameter(help="For ddpos: look for denser rows among the `neighbors` (the default), or among `all`."),
    ] = None
    rescale: Annotated[
        bool | None,
        Parameter(
            help="For ensemble: first bring the columns to one scale. A learned scale or weights turn it off.",
            negative="--no-rescale",
        ),
    ] = None
    metric: Annotated[
        str | None, Parameter(help="euclidean (the default), manhattan, chebyshev, cosine, haversine, or SciPy's.")
    ] = None
    p: Annotated[float | None, Parameter(help="Use the Minkowski metric with this power.", name="--p")] = None
    novelty: Annotated[
        bool | None, Parameter(help="For fit: a new row keeps an exact copy among the training rows as a neighbour.")
    ] = None
    jobs: Jobs = None
    device: Device = None

    def given(self) -> dict[str, Any]:
        own = {name: value for name, value in vars(self).items() if value is not None and name != "jobs"}
        return own | {"n_jobs": self.jobs}

    def method(self, name: str, **settings: Any) -> Method:
        return chosen_method(name, **self.given(), **settings)


@Parameter(name="*", group="Table")
@dataclass(kw_only=True)
class FileOptions:
    query: Annotated[str | None, Parameter(help="The SQL to run on a database. It can only read.")] = None
    sheet: Annotated[
        str | None, Parameter(help="The sheet of a workbook, or the array, file or table of an .npz, zip or database.")
    ] = None
    separator: Annotated[str | None, Parameter(help="The character between cells, or `tab` or `space`.")] = None
    header: Annotated[Literal["yes", "no"] | None, Parameter(help="Whether a row names the columns.")] = None
    encoding: Annotated[str | None, Parameter(help="Such as utf-8 or cp1252.")] = None
    decimal: Annotated[DecimalMark | None, Parameter(help="The decimal mark.")] = None
    dates: Annotated[DateOrder | None, Parameter(help="How to read 01/02/2024.")] = None

    def reading(self, plan: Plan | None = None) -> Reading:
        """`plan` is that of the model that the table is read for."""
        needs = plan.needs() if plan else {}
        header = None if self.header is None else self.header == "yes"
        return Reading(
            query=self.query, sheet=self.sheet, separator=self.separator, header=header, encoding=self.encoding, **needs
        )

    @property
    def spelling(self) -> Spelling:
        return Spelling(decimal=self.decimal, dates=self.dates)

    def source(self, data: str | bytes, plan: Plan | None = None) -> Source:
        return Source(parts_at(sys.stdin.buffer.read() if data == "-" else data, self.reading(plan)))


def split_commas(given: list[str] | None) -> list[str] | None:
    """`a,b` is two values, and `"a,b"` in quotes is one."""
    return given and [value.strip() for text in given for value in next(csv.reader([text]), []) if value.strip()]


@Parameter(name="*", group="Table")
@dataclass(kw_only=True)
class TableOptions(FileOptions):
    columns: Annotated[list[str] | None, Parameter(help="Compare only these columns, as in `a,b`.")] = None
    ignore: Annotated[list[str] | None, Parameter(help="Leave these columns out of the distance.")] = None
    id: Annotated[str | None, Parameter(help="The column that names the rows.")] = None
    categories: Annotated[list[str] | None, Parameter(help="Treat these columns as categories.")] = None
    numbers: Annotated[list[str] | None, Parameter(help="Treat these columns as numbers.")] = None
    weights: Annotated[list[str] | None, Parameter(help="Factors for columns, as in `amount=2,hour=0.5`.")] = None
    scale: Annotated[Scale | None, Parameter(help="How to scale. The default is learned.")] = None
    by: Annotated[list[str] | None, Parameter(help="Judge each row within its group, such as its vendor's rows.")] = (
        None
    )
    accept: Annotated[
        Path | None, Parameter(help="Rows that were checked and found fine, not to be flagged again.")
    ] = None

    @property
    def inputs(self) -> list[Path]:
        return [] if self.accept is None else local_paths(self.accept)

    def choices(self) -> Choices:
        try:
            pairs = (pair.rsplit("=", 1) for pair in split_commas(self.weights) or [])
            weights = {name: float(weight) for name, weight in pairs}
        except ValueError:
            raise InputError(f"--weights takes COLUMN=NUMBER; got {','.join(self.weights or [])!r}") from None
        columns, ignore, categories, numbers = map(
            split_commas, (self.columns, self.ignore, self.categories, self.numbers)
        )
        return Choices(
            columns=columns,
            ignore=ignore,
            id=self.id,
            categories=categories,
            numbers=numbers,
            scale=self.scale,
            weights=weights,
            decimal=self.decimal,
            dates=self.dates,
            by=split_commas(self.by),
            accept=self.accept,
        )


def input_paths(data: str) -> list[Path]:
    return [Path(data)] if data == "-" else local_paths(data)


def check_outputs(output: Path | None, report: Path | None, data: str, *inputs: Path) -> None:
    refuse_overwriting([output, report], *input_paths(data), *inputs)
    if output is not None:
        output_format(output)

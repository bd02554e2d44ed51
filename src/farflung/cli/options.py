"""Options that several commands share."""

import contextlib
import csv
import dataclasses
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter, validators

from farflung._util.errors import InputError, needs_extra
from farflung._util.files import refuse_overwriting
from farflung.encoding.plan import Choices
from farflung.io.cells import Spelling
from farflung.io.folders import files_at, paths_in
from farflung.io.formats import File, Reading
from farflung.io.source import Source
from farflung.io.write import output_format
from farflung.methods import METHODS, method_named
from farflung.methods.base import Method

if TYPE_CHECKING:
    from farflung.cluster.files import SpreadFiles

Cluster = Annotated[str | None, Parameter(help="`local`, or the address of a Dask scheduler.")]
Count = Annotated[int, Parameter(validator=validators.Number(gte=1))]
Data = Annotated[
    Path, Parameter(help="A file, a folder, a pattern, or `-` for standard input.", allow_leading_hyphen=True)
]
Jobs = Annotated[int | None, Parameter(help="The number of threads. The default is all cores.")]
Neighbors = Annotated[Count, Parameter(name=["-k", "--neighbors"], help="The number of neighbours.")]
MethodName = Annotated[str, Parameter(help=f"One of {', '.join(METHODS)}.")]
Output = Annotated[
    Path | None, Parameter(name=["-o", "--output"], help="A .csv, .tsv, .jsonl, .parquet or .xlsx file to write.")
]
Report = Annotated[Path | None, Parameter(help="An HTML report to write.")]


def _flag(option: str) -> str:
    return "--seed" if option == "random_state" else "--" + option.replace("_", "-")


def _method_options() -> Any:
    """A dataclass of every method's own options, each None unless it is given."""
    fields = {}
    for method in METHODS.values():
        for field in dataclasses.fields(method):
            if field.name in method.own_options() and field.name not in fields:
                takers = ", ".join(name for name, other in METHODS.items() if field.name in other.option_docs())
                kind, text = method.option_docs()[field.name]
                negative = f"--no-{field.name}" if field.default is True else ()
                parameter = Parameter(name=_flag(field.name), negative=negative, help=f"For {takers}: {kind}. {text}")
                fields[field.name] = Annotated[field.type | None, parameter]  # type: ignore[operator]
    return dataclasses.make_dataclass("Own", [(name, kind, None) for name, kind in fields.items()], kw_only=True)


@Parameter(name="*", group="Method")
@dataclass(kw_only=True)
class Tuning(_method_options()):  # type: ignore[misc]
    metric: Annotated[
        str | None, Parameter(help="euclidean (the default), manhattan, chebyshev, cosine, or SciPy's.")
    ] = None
    jobs: Jobs = None

    def given(self) -> dict[str, Any]:
        own = {name: value for name, value in vars(self).items() if value is not None and name != "jobs"}
        return own | {"n_jobs": self.jobs}

    def method(self, name: str, **settings: Any) -> Method:
        method = method_named(name)
        if foreign := self.given().keys() - method.option_docs().keys():
            raise InputError(f"{_flag(min(foreign))} does not apply to --method {method.name}")
        return method(**self.given(), **settings)


@Parameter(name="*", group="Table")
@dataclass(kw_only=True)
class FileOptions:
    sheet: Annotated[str | None, Parameter(help="The sheet of a workbook, or the array of an .npz file.")] = None
    separator: Annotated[str | None, Parameter(help="The character between cells, or `tab` or `space`.")] = None
    header: Annotated[Literal["yes", "no"] | None, Parameter(help="Whether a row names the columns.")] = None
    encoding: Annotated[str | None, Parameter(help="Such as utf-8 or cp1252.")] = None
    decimal: Annotated[Literal["point", "comma"] | None, Parameter(help="The decimal mark.")] = None
    dates: Annotated[Literal["day-first", "month-first"] | None, Parameter(help="How to read 01/02/2024.")] = None

    def reading(self, expected: Sequence[str] = ()) -> Reading:
        separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(self.separator or "", self.separator)
        if separator is not None and (len(separator.encode()) != 1 or separator in '"\r\n'):
            raise InputError(f"--separator takes one ASCII character, `tab` or `space`; got {separator!r}")
        header = None if self.header is None else self.header == "yes"
        return Reading(sheet=self.sheet, separator=separator, header=header, encoding=self.encoding, expected=expected)

    @property
    def spelling(self) -> Spelling:
        return Spelling(decimal=self.decimal, dates=self.dates)

    def files(self, data: Path, expected: Sequence[str] = ()) -> list[File]:
        if str(data) == "-":
            return [File(sys.stdin.buffer.read(), self.reading(expected))]
        return files_at(data, self.reading(expected))

    def source(self, data: Path, expected: Sequence[str] = ()) -> Source:
        return Source(self.files(data, expected))

    @contextlib.contextmanager
    def spread(
        self, data: Path, cluster: str, jobs: int | None, expected: Sequence[str] = ()
    ) -> Iterator["SpreadFiles"]:
        with needs_extra("cluster"):
            from farflung.cluster.files import SpreadFiles, connected
        files = self.files(data, expected)
        with connected(cluster, jobs) as scratch:
            yield SpreadFiles(files, scratch)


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
    scale: Annotated[Literal["robust", "standard", "minmax", "none"], Parameter(help="How to scale.")] = "robust"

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
        )


def input_paths(data: Path) -> list[Path]:
    return [data] if str(data) == "-" else paths_in(data)


def check_outputs(output: Path | None, report: Path | None, data: Path, *inputs: Path) -> None:
    refuse_overwriting([output, report], *input_paths(data), *inputs)
    if output is not None:
        output_format(output)

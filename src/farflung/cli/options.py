"""Options that several commands share."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter, validators

from farflung.errors import InputError
from farflung.methods import METHODS, method_named
from farflung.methods.method import Method

Count = Annotated[int, Parameter(validator=validators.Number(gte=1))]
Data = Annotated[Path, Parameter(help="The table to read.", allow_leading_hyphen=True)]
Jobs = Annotated[int | None, Parameter(help="The number of threads. The default is all cores.")]
Neighbors = Annotated[Count, Parameter(name=["-k", "--neighbors"], help="The number of neighbours.")]
MethodName = Annotated[str, Parameter(help=f"One of {', '.join(METHODS)}.")]
Output = Annotated[Path | None, Parameter(name=["-o", "--output"], help="Write here, and not to standard output.")]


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
                parameter = Parameter(name=_flag(field.name), help=f"For {takers}: {kind}. {text}")
                fields[field.name] = Annotated[field.type | None, parameter]  # type: ignore[operator]
    return dataclasses.make_dataclass("Own", [(name, kind, None) for name, kind in fields.items()], kw_only=True)


@Parameter(name="*", group="Method")
@dataclass(kw_only=True)
class Tuning(_method_options()):  # type: ignore[misc]
    metric: Annotated[str, Parameter(help="euclidean, manhattan, chebyshev, cosine, or another of SciPy's.")] = (
        "euclidean"
    )
    jobs: Jobs = None

    def given(self) -> dict[str, Any]:
        own = {name: value for name, value in vars(self).items() if value is not None and name != "jobs"}
        return own | {"n_jobs": self.jobs}

    def method(self, name: str, **settings: Any) -> Method:
        method = method_named(name)
        if foreign := self.given().keys() - method.option_docs().keys():
            raise InputError(f"{_flag(min(foreign))} does not apply to --method {method.name}")
        return method(**self.given(), **settings)


@Parameter(name="*", group="Columns")
@dataclass(kw_only=True)
class Columns:
    columns: Annotated[str | None, Parameter(help="Use only these columns, separated by commas.")] = None
    ignore: Annotated[str | None, Parameter(help="Leave these columns out of the distance.")] = None
    scale: Annotated[Literal["robust", "standard", "minmax", "none"], Parameter(help="How to scale.")] = "robust"

    def chosen(self, names: list[str]) -> list[str]:
        wanted, ignored = (given.split(",") if given else [] for given in (self.columns, self.ignore))
        if unknown := [name for name in wanted + ignored if name not in names]:
            raise InputError(f"there is no column {unknown[0]!r}")
        return [name for name in wanted or names if name not in ignored]


def refuse_overwriting(outputs: list[Path | None], *inputs: Path) -> None:
    """Also fail now, and not after the work, if an output has no folder to go in."""
    written = [output for output in outputs if output is not None]
    if len({output.resolve() for output in written}) < len(written):
        raise InputError(f"{written[0]} is named for two outputs")
    for output in written:
        if output.is_dir() or not output.resolve().parent.is_dir():
            raise InputError(f"{output}: {'it is a folder' if output.is_dir() else 'its folder does not exist'}")
        if output.is_file() and any(source.exists() and output.samefile(source) for source in inputs):
            raise InputError(f"{output} is an input, and will not be overwritten; choose another name")

"""What a user may override in a plan."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from farflung._util.checks import check_choice, check_number
from farflung._util.errors import InputError
from farflung.encoding.scaling import DEFAULT_SCALE, SCALES, Scale
from farflung.io.cells import DateOrder, DecimalMark, Spelling


@dataclass(kw_only=True, eq=False, repr=False)
class PlanParameters:
    """The options as they were given. An estimator may not check its parameters before `fit`."""

    columns: Sequence[str] | None = None
    ignore: Sequence[str] | None = None
    id: str | None = None
    categories: Sequence[str] | None = None
    numbers: Sequence[str] | None = None
    scale: Scale | None = None
    weights: Mapping[str, float] | None = None
    decimal: DecimalMark | None = None
    dates: DateOrder | None = None
    by: str | Sequence[str] | None = None
    accept: Any = None


@dataclass(kw_only=True)
class Choices(PlanParameters):
    """The options, checked."""

    def __post_init__(self) -> None:
        check_choice("scale", self.scale_to_use, SCALES)
        self.spelling = Spelling(decimal=self.decimal, dates=self.dates)
        for name in ("by", "accept"):
            if getattr(self, name) is not None and self.scale_to_use != "learned":
                raise InputError(f'`{name}` needs `scale="learned"`, which is the default')
        if not isinstance(self.weights, Mapping | None):
            raise InputError(f"`weights` must be a dict of columns and their factors; got {self.weights!r}")
        for name, weight in (self.weights or {}).items():
            check_number(f"the weight of {name!r}", weight, 0, 1e6)

    @property
    def scale_to_use(self) -> Scale:
        return DEFAULT_SCALE if self.scale is None else self.scale

    def given(self) -> dict[str, Any]:
        return {field.name: value for field in fields(self) if (value := getattr(self, field.name)) is not None}


def split_choices(options: dict[str, Any]) -> tuple[Choices, dict[str, Any]]:
    """The plan's share of some keyword arguments, and the rest."""
    ours = {field.name: options[field.name] for field in fields(Choices) if field.name in options}
    return Choices(**ours), {name: value for name, value in options.items() if name not in ours}

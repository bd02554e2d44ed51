"""Messages name Python's parameters. This is where the command names its flags in their place."""

import re

_SPELLED_ALIKE = (
    *("query", "sheet", "separator", "header", "encoding", "decimal", "dates"),
    *("columns", "ignore", "id", "categories", "numbers", "weights", "scale", "by", "accept", "last", "last_by"),
    *("method", "metric", "p", "novelty", "contamination", "cluster", "outlier_value", "top", "max_per"),
    *("aggregate", "count_self", "kind", "batch_size", "greediness", "max_extra_alarms"),
    *("radius", "bandwidth", "scope", "rescale", "device"),
)
FLAGS = {name: "--" + name.replace("_", "-") for name in _SPELLED_ALIKE} | {
    "n_outliers": "--top",
    "n_neighbors": "-k",
    "random_state": "--seed",
    "n_jobs": "--jobs",
}
_VALUES = {"True": "yes", "False": "no"}
# What a message quotes is the user's own text, and is passed over.
_PARAMETER = re.compile(r"""(?<!\w)'[^']*'|`(\w+)(?:="?([^`"]+)"?)?`""")


def with_flags(message: str) -> str:
    """`sheet` becomes --sheet, and `decimal="point"` becomes --decimal point."""

    def flag(match: re.Match[str]) -> str:
        name, value = match.groups()
        if name not in FLAGS:
            return match[0]
        return FLAGS[name] if value is None else f"{FLAGS[name]} {_VALUES.get(value, value)}"

    return _PARAMETER.sub(flag, message)

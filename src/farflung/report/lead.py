"""The finding, in plain words."""

from collections import Counter

from farflung.report.text import counted, prose
from farflung.report.view import View

_NAMED_COLUMNS = 5


def headline(view: View) -> str:
    rows = counted(view.n_rows, "row", "rows")
    if not view.standing_out:
        has_gap_rule = view.n_flagged is None
        return f"No gap sets any of the {rows} apart." if has_gap_rule else f"None of the {rows} is flagged."
    is_cut_short = view.standing_out == len(view.rows) < view.n_rows or (
        view.stands_for is not None and view.stands_for[: view.standing_out].any()
    )
    count, at_least = view.n_flagged or view.standing_out, "At least " * bool(is_cut_short and view.n_flagged is None)
    return f"{at_least}{count:,} of the {rows} really {'stands' if count == 1 else 'stand'} out."


def _columns(view: View) -> list[str]:
    """Each row counts for the first column of its reason."""
    counts = Counter(reason.clauses[0].column for reason in view.reasons[: view.standing_out] if reason.clauses)
    named = [
        prose(name, 60) + f" ({count:,} rows)" * (1 < count < view.standing_out)
        for name, count in counts.most_common(_NAMED_COLUMNS)
    ]
    if len(counts) > len(named):
        named.append(counted(len(counts) - len(named), "other column", "other columns"))
    if not named:
        return []
    listed = " and ".join(filter(None, [", ".join(named[:-1]), named[-1]]))
    return [f"{'It is' if view.standing_out == 1 else 'They are'} odd in {listed}."]


def sentences(view: View) -> list[str]:
    said, rest = _columns(view), len(view.rows) - view.standing_out
    if rest:
        which = (
            f"The {'other ' * bool(view.standing_out)}{'listed row is' if rest == 1 else f'{rest:,} listed rows are'}"
        )
        said.append(f"{which} only the far end of the ordinary.")
    elif len(view.rows) < (view.n_rows if view.n_flagged is None else view.n_flagged):
        said.append("Every listed row stands out, so a longer list may show more.")
    if view.n_tied:
        said.append(f"{counted(view.n_tied, 'more row ties', 'more rows tie')} with the last one listed.")
    return said

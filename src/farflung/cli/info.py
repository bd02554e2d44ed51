from pathlib import Path

from farflung._util.safe_text import harmless
from farflung.cli.output import printing
from farflung.model.file import load_model


def info(model: Path, /) -> None:
    """
    Parameters
    ----------
    model
        A file written by `fit`.
    """
    loaded = load_model(model, ready=False)
    description = loaded.description()
    if loaded.plan:
        del description["columns"]
        description |= {"scale": loaded.plan.scale} | dict(line.split(": ", 1) for line in loaded.plan.lines())
    width = max(map(len, description))
    for name, value in description.items():
        text = ", ".join(value) if isinstance(value, list) else f"{value:.6g}" if isinstance(value, float) else value
        with printing():
            print(harmless(f"{name.replace('_', ' '):{width}}  {text}"))

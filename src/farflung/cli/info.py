from pathlib import Path

from farflung.cli.terminal import harmless
from farflung.model.file import load_model


def info(model: Path, /) -> None:
    """
    Parameters
    ----------
    model
        A file written by `fit`.
    """
    description = load_model(model).description()
    width = max(map(len, description))
    for name, value in description.items():
        text = ", ".join(value) if isinstance(value, list) else f"{value:.6g}" if isinstance(value, float) else value
        print(harmless(f"{name.replace('_', ' '):{width}}  {text}"))

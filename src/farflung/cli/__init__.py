"""The `farflung` command."""

import atexit
import gc
import os
import sys

from cyclopts import App, CycloptsPanel, Parameter

from farflung._util.errors import InputError
from farflung._util.jit import CannotCompileError
from farflung._util.memory import make_do_under_ulimit
from farflung.cli.terminal import censored, fail

_OBJECTS_A_COLLECTION = 100_000

app = App(
    name="farflung",
    help="Find the rows of a table that lie far from the rest, exactly, and judge new rows.",
    default_parameter=Parameter(negative=()),
    error_formatter=lambda error: CycloptsPanel(censored(str(error))),
    result_action="return_value",
)
_COMMANDS = {
    "detect": "List the rows that lie farthest from the rest.",
    "fit": "Learn what is usual from a table, and save a model that judges new rows.",
    "predict": "Score new rows with a saved model.",
    "evaluate": "Measure how well each method finds labelled outliers.",
    "serve": "Score rows over HTTP.",
    "info": "Describe a saved model.",
    "compile": "Compile all that any job needs, so that none waits for it: for building an image.",
}
for _place, (_name, _help) in enumerate(_COMMANDS.items()):
    app.command(f"farflung.cli.{_name}:{_name}", name=_name, help=_help, sort_key=_place)  # imported when run


def main() -> None:
    # Imports make many objects and no garbage. Looking them over again and again would take a tenth of a small job.
    gc.set_threshold(_OBJECTS_A_COLLECTION)
    atexit.register(gc.freeze)
    try:
        make_do_under_ulimit(before_imports=True)
        app()
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains again at exit
    except (InputError, CannotCompileError) as error:
        fail(str(error))
    except OSError as error:
        fail(f"{error.filename}: {error.strerror}" if error.filename else error.strerror or str(error))
    except MemoryError as error:
        fail(f"out of memory. {error}")

import contextlib
import os
import socket
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from farflung._util.errors import InputError, needs_extra
from farflung.cli.options import Jobs
from farflung.cli.terminal import compile_notice, say


def serve(
    model: Path,
    /,
    *,
    port: Annotated[int, Parameter(validator=validators.Number(gte=0, lte=65535))] = 8000,
    host: str = "127.0.0.1",
    show_neighbors: bool = False,
    jobs: Jobs = None,
) -> None:
    """
    Parameters
    ----------
    model
        A file written by `fit`. When it is replaced, the service switches to the new one.
    port
        The port to listen on, or 0 for any free one.
    host
        The address to listen on. Any but loopback needs a bearer token in FARFLUNG_TOKEN.
    show_neighbors
        Let reasons give training rows' identifiers and values.
    """
    with needs_extra("serve"):
        import uvicorn

        from farflung.server.app import is_loopback, make_app
        from farflung.server.live_model import LiveModel

    token = os.environ.get("FARFLUNG_TOKEN", "").strip() or None
    if token is None and not is_loopback(host):
        raise InputError(f"listening on {host!r} needs a bearer token: set FARFLUNG_TOKEN")
    with compile_notice():
        live = LiveModel(model, jobs, say)
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InputError(f"cannot listen on {host}:{port}: {error.strerror}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or a short reply waits 40 ms
    live.follow()
    config = uvicorn.Config(make_app(live, token, show_neighbors), log_level="warning", access_log=False)
    say(f"Serving {model} at http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}")
    with contextlib.suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])

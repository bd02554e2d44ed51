import contextlib
import os
import socket
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from farflung._util.errors import InputError, needs_extra
from farflung._util.memory import make_do_under_ulimit
from farflung.cli.options import Device, Jobs
from farflung.cli.terminal import compile_notice, say
from farflung.search import use_kernels


def serve(
    model: Path,
    /,
    *,
    port: Annotated[int, Parameter(validator=validators.Number(gte=0, lte=65535))] = 8000,
    host: str = "127.0.0.1",
    show_neighbors: bool = False,
    jobs: Jobs = None,
    device: Device = None,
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

        from farflung.server import connections
        from farflung.server.app import is_loopback, make_app
        from farflung.server.live_model import LiveModel
        from farflung.server.relay import Relay

    token = os.environ.get("FARFLUNG_TOKEN", "").strip() or None
    if token is None and not is_loopback(host):
        raise InputError(f"listening on {host!r} needs a bearer token: set FARFLUNG_TOKEN")
    make_do_under_ulimit()
    use_kernels()  # no request should wait for them
    with compile_notice():
        live = LiveModel(model, jobs, say, device)
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InputError(f"cannot listen on {host}:{port}: {error.strerror}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or a short reply waits 40 ms
    live.follow()
    relay = Relay()
    config = uvicorn.Config(
        make_app(live, relay, token, show_neighbors),
        http=connections.TimedConnection,
        ws="none",
        timeout_graceful_shutdown=connections.SHUTDOWN_SECONDS,
        log_level="warning",
        access_log=False,
    )
    server = uvicorn.Server(config)
    with contextlib.suppress(KeyboardInterrupt), server.capture_signals():
        say(f"Serving {model} at http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}")
        relay.run(server.serve([listener]))
    os._exit(0)  # Python would wait for a request that is still being scored, though its client has been told

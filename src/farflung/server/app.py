"""The routes, their limits, and who may call them."""

import asyncio
import ipaddress
import secrets
import time
from importlib.metadata import version
from typing import Any

import numpy as np
import pydantic_core
from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.openapi.utils import get_openapi
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.requests import ClientDisconnect

from farflung._util.errors import InputError
from farflung.io.records import Needed
from farflung.model.model import Model, Verdicts
from farflung.server.live_model import LiveModel
from farflung.server.metrics import Metrics
from farflung.server.relay import Relay
from farflung.server.schema import predict_operation

MOST_BYTES = 32 << 20
MOST_ROWS = 50_000

_SMALL_BODY = 1 << 15


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _answer(model: Model, body: bytes, show_neighbors: bool) -> tuple[bytes, Verdicts]:
    try:
        request = pydantic_core.from_json(body)  # it refuses nesting beyond 200 levels
    except ValueError as error:
        raise InputError(f"the body is not valid JSON: {error}") from None
    rows = request.get("rows") if isinstance(request, dict) else None
    if not isinstance(rows, list) or not isinstance(request.get("reasons", False), bool):
        raise InputError('the body must look like {"rows": [{"column": value}], "reasons": false}')
    if len(rows) > MOST_ROWS:
        raise HTTPException(413, f"the request has {len(rows):,} rows, and the limit is {MOST_ROWS:,}")
    if set(map(type, rows)) - {dict}:
        raise InputError(f"row {[type(row) is dict for row in rows].index(False)} (counted from 0) is not an object")

    cells = Needed(model.table_plan.names, model.table_plan.loose).cells(rows)
    verdicts = model.judge(cells, strict=True)
    columns = {name: values.tolist() for name, values in model.columns_of(verdicts).items()}
    if request.get("reasons"):
        flagged = np.flatnonzero(verdicts.flags)
        reasons = map(str, model.reasons(cells, verdicts.rows, flagged, private=not show_neighbors))
        columns["why"] = list(map(dict(zip(flagged.tolist(), reasons, strict=True)).get, range(len(rows))))
    results = [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
    return pydantic_core.to_json({"results": results}), verdicts


async def _body(request: Request) -> bytes:
    body, declared = bytearray(), int(request.headers.get("content-length", 0))
    if declared <= MOST_BYTES:
        async for chunk in request.stream():
            body += chunk
            if len(body) > MOST_BYTES:
                break
    if max(declared, len(body)) > MOST_BYTES:
        raise HTTPException(413, f"the body is larger than the limit of {MOST_BYTES >> 20} MiB")
    return bytes(body)


def make_app(live: LiveModel, relay: Relay, token: str | None, show_neighbors: bool) -> FastAPI:
    app, metrics = FastAPI(openapi_url=None), Metrics(live)

    def admit(request: Request) -> None:
        if token is None:
            # A web page can point a name of its own at this machine, but its requests then carry that name.
            host = request.headers.get("host", "localhost")
            if not is_loopback(host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]):
                raise HTTPException(403, "without a token, the service answers only to localhost")
            return
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not secrets.compare_digest(given.strip().encode("latin-1"), token.encode()):
            raise HTTPException(401, "a valid bearer token is needed", {"WWW-Authenticate": "Bearer"})

    @app.post("/predict", summary="Score rows")
    async def predict(request: Request) -> Response:
        began, model = time.perf_counter(), live.model
        try:
            admit(request)
            try:
                body = await _body(request)
                answer, verdicts = await relay.do(lambda: _answer(model, body, show_neighbors), len(body) < _SMALL_BODY)
            except InputError as error:
                raise HTTPException(422, str(error)) from None
            except ClientDisconnect:  # nobody hears this, but it is counted
                raise HTTPException(408, "the request did not arrive whole") from None
            except MemoryError:
                raise HTTPException(503, "the service is out of memory; send fewer rows at once") from None
            except asyncio.CancelledError:
                raise HTTPException(503, "the service is shutting down") from None
        except HTTPException as refusal:
            metrics.refused.labels(refusal.status_code).inc()
            raise
        metrics.record(model, verdicts, time.perf_counter() - began)
        return Response(answer, media_type="application/json")

    @app.get("/health", summary="Whether the service is ready")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/model", summary="Describe the model")
    async def describe(request: Request) -> dict[str, Any]:
        admit(request)
        return live.model.description()

    @app.get("/metrics", summary="Prometheus metrics", response_class=Response)
    async def prometheus(request: Request) -> Response:
        admit(request)
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/openapi.json", include_in_schema=False)
    async def schema(request: Request) -> dict[str, Any]:
        admit(request)
        described = get_openapi(title="farflung", version=version("farflung"), routes=app.routes)
        described["paths"]["/predict"]["post"] |= predict_operation(live.model.table_plan, MOST_ROWS)
        return described

    return app

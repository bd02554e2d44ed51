"""How long a client may take. Uvicorn itself limits only the pause between two requests."""

import asyncio
import json
from typing import Any

from uvicorn.protocols.http.auto import AutoHTTPProtocol

READ_SECONDS = 60
SHUTDOWN_SECONDS = 8  # Docker kills a container after 10


class TimedConnection(AutoHTTPProtocol):  # type: ignore[misc, valid-type]
    """From its opening or its last reply, a client has `READ_SECONDS` to take that reply and send a whole request."""

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._clock = asyncio.get_running_loop()
        self._due = self._clock.time() + READ_SECONDS
        self._alarm = self._clock.call_at(self._due, self._check)

    def on_response_complete(self) -> None:
        self._due = self._clock.time() + READ_SECONDS
        super().on_response_complete()

    def connection_lost(self, error: Exception | None) -> None:
        self._alarm.cancel()
        super().connection_lost(error)

    def _check(self) -> None:
        request, is_unread = self.cycle, self.transport.get_write_buffer_size() > 0
        if request and not (request.more_body or request.response_complete or is_unread):  # the wait is ours
            self._due = self._clock.time() + READ_SECONDS
        if self._due > self._clock.time():
            self._alarm = self._clock.call_at(self._due, self._check)
            return
        if not (is_unread or self.transport.is_closing()):
            body = json.dumps({"detail": f"the request did not arrive within {READ_SECONDS} s"})
            head = f"Connection: close\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
            self.transport.write(f"HTTP/1.1 408 Request Timeout\r\n{head}\r\n\r\n{body}".encode())
        self.transport.abort()

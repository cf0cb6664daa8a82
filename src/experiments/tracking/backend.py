"""The tracker for `backend_url`."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from http.client import HTTPException
from pathlib import Path
from queue import Full, Queue
from threading import Thread
from typing import Any
from urllib.request import Request, urlopen

import msgspec

_SECONDS = 2.0  # for each post, and for all that wait at the end
_WAITING = 1000  # lines, beyond which new ones are dropped


class Backend:
    """A `Tracker`. A thread does the posting, so a slow or absent server costs training nothing."""

    def __init__(self, url: str, folder: Path) -> None:
        self.where, self._run = url, folder.name
        self._lines: Queue[bytes | None] = Queue(_WAITING)
        self._thread = Thread(target=self._post_all, daemon=True)
        self._thread.start()

    def log(self, metrics: Mapping[str, float], video: Path | None) -> None:  # noqa: ARG002
        self._send({"metrics": dict(metrics)})

    def conclude(self, summary: Mapping[str, Any], _checkpoint: Path, /) -> None:
        self._send({"summary": dict(summary)})

    def close(self, _exit_code: int, /) -> None:
        with suppress(Full):
            self._lines.put_nowait(None)
        self._thread.join(_SECONDS)

    def _send(self, message: Mapping[str, Any]) -> None:
        with suppress(Full):
            self._lines.put_nowait(
                msgspec.json.encode({"run": self._run, **message}, enc_hook=float)
            )

    def _post_all(self) -> None:
        has_warned, headers = False, {"Content-Type": "application/json"}
        while line := self._lines.get():
            try:
                urlopen(Request(self.where, line, headers), timeout=_SECONDS).close()
            except (OSError, HTTPException, ValueError) as error:
                if not has_warned:
                    message = "%s does not take metrics (%r). It will still be offered each line"
                    logging.getLogger(__name__).warning(message, self.where, str(error))
                has_warned = True

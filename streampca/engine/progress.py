"""Progress: a bar for a person, and log lines for whoever keeps the logs."""

import logging
import sys
import threading
import time
from typing import Any

from streampca.engine.resources import format_bytes

log = logging.getLogger("streampca")
# A pass that is shorter than this shows no bar, unless one was asked for.
_QUIET_SECONDS = 1.0
# Often enough to show that a job is alive, and seldom enough for a log of many hours.
_LOG_SECONDS = 15.0


class Progress:
    """Counts the bytes of one pass. Any thread may advance it."""

    def __init__(self, label: str, *, total: int | None, done: int, wanted: bool | None) -> None:
        """With `wanted` None, a person gets a bar, and anyone else gets log lines."""
        self._label = label
        self._total = total
        self._done = self._done_at_start = done
        self._started = self._logged = time.monotonic()
        self._lock = threading.Lock()
        self._bar: Any = None
        if wanted or (wanted is None and _person_is_watching()):
            from tqdm.auto import tqdm

            self._bar = tqdm(
                desc=label,
                total=total,
                initial=done,
                unit="B",
                unit_scale=True,
                smoothing=0.1,
                leave=bool(wanted),
                delay=0 if wanted else _QUIET_SECONDS,
            )
        self.shown = self._bar is not None or (wanted is None and log.isEnabledFor(logging.INFO))

    def advance(self, nbytes: int) -> None:
        """Count bytes that have been read."""
        with self._lock:
            self._done += nbytes
            now = time.monotonic()
            if self._bar is not None:
                self._bar.update(nbytes)
            elif self.shown and now - self._logged >= _LOG_SECONDS:
                self._logged = now
                rate = max(self._done - self._done_at_start, 1) / (now - self._started)
                log.info(self._line(rate))

    def close(self) -> None:
        """End the bar, if there is one."""
        if self._bar is not None:
            self._bar.close()

    def _line(self, rate: float) -> str:
        line = f"{self._label}: {format_bytes(self._done)}"
        if not self._total:
            return f"{line} at {format_bytes(rate)}/s"
        left = max(self._total - self._done, 0) / rate
        return (
            f"{line} of {format_bytes(self._total)} at {format_bytes(rate)}/s, {left:,.0f} s left"
        )


def _person_is_watching() -> bool:
    return "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())

"""Keeping two runs from writing one target in a store, which has no locks.

The holder writes a key that no other may create, and writes it anew every few seconds. One that
has stopped changing was left by a run that was killed. No two clocks are compared.
"""

import logging
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count

from streampca.errors import OutputError
from streampca.fs.locations import Location

log = logging.getLogger("streampca")
_RENEWAL_SECONDS = 1.0
# Long enough for a renewal to stall once, which takes 15 seconds, and be tried again.
_EXPIRY_SECONDS = 20.0


@dataclass(frozen=True, kw_only=True)
class Lease:
    """One run's right to change a target."""

    key: Location
    holder: str
    target: Location

    def is_held(self) -> bool:
        """Tell whether no other run has taken this one for dead."""
        return _content(self.key).startswith(self.holder)

    def check(self) -> None:
        """Refuse to go on without the lease."""
        if not self.is_held():
            raise self.busy()

    def busy(self) -> OutputError:
        """Return the error for the run that must give way."""
        return OutputError(
            f"{self.target}: another run is writing it. Wait for it to end, then run this again."
        )


@contextmanager
def leased(key: Location, target: Location) -> Iterator[Lease]:
    """Hold a lease during the block, or refuse if a live run has it."""
    lease = Lease(key=key, holder=uuid.uuid4().hex, target=target)
    if not _take(lease):
        _await_expiry(lease)
        if not _take(lease):
            raise lease.busy()
    is_over = threading.Event()
    renewing = threading.Thread(target=_renew, args=[lease, is_over], daemon=True)
    renewing.start()
    try:
        yield lease
    finally:
        is_over.set()
        renewing.join()
        with suppress(Exception):  # then it expires
            if lease.is_held():
                key.remove()


def _take(lease: Lease) -> bool:
    """Create the key, unless it is there."""
    try:
        with lease.key.create(may_replace=lambda: False) as file:
            file.write(lease.holder.encode())
    except FileExistsError:
        return False
    return True


def _await_expiry(lease: Lease) -> None:
    """Watch another's key until it goes or changes. Remove it if it does neither."""
    first, end = _content(lease.key), time.monotonic() + _EXPIRY_SECONDS
    log.info(
        "%s: waiting up to %d s to see if another run is alive.", lease.target, _EXPIRY_SECONDS
    )
    while first and _content(lease.key) == first:
        if time.monotonic() > end:
            lease.key.remove()
            return
        time.sleep(_RENEWAL_SECONDS / 2)


def _renew(lease: Lease, is_over: threading.Event) -> None:
    """Change the key every so often, for as long as it is this run's."""
    for number in count():
        if is_over.wait(_RENEWAL_SECONDS):
            return
        with suppress(Exception):  # the next renewal may get through
            if not lease.is_held():
                return
            lease.key.write_bytes(f"{lease.holder} {number}".encode())


def _content(key: Location) -> str:
    with suppress(FileNotFoundError):
        return key.read_bytes().decode(errors="replace")
    return ""

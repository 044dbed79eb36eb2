"""Which partitions a model keeps."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from streampca.errors import InputError
from streampca.fs import hive
from streampca.fs.locations import natural_order

# Keys that count within those before them: day 1 of February comes after day 31 of January.
_CALENDAR = ("year", "month", "date", "dt", "day", "hour", "minute")
_NUMBER = re.compile(r"-?\d+(\.\d+)?")


@dataclass(frozen=True, kw_only=True)
class Retention:
    """The options of `update` that say which partitions stay in the model and in the state."""

    window: int | None = None
    window_by: str | None = None
    keep_deleted: bool = False
    prune: bool = False

    def in_window(self, names: Iterable[str]) -> list[str]:
        """Return the last partitions, or those with the last values of a key, in natural order."""
        ordered = sorted(names, key=natural_order)
        window = self.window
        if window is None:
            if self.window_by is not None:
                raise InputError("window_by (--window-by) needs window (--window) too.")
            return ordered
        if not isinstance(window, int) or window < 1:
            raise InputError(f"window (--window) must be a count of 1 or more, not {window!r}.")
        keys = {name: hive.folder_keys(name) for name in ordered}
        key = self._window_key(keys)
        if key is None:
            return ordered[-window:]
        above = _CALENDAR[: _CALENDAR.index(key)] if key in _CALENDAR else ()
        times = {
            name: tuple(values.get(each) or "" for each in (*above, key))
            for name, values in keys.items()
        }
        last = set(sorted(set(times.values()), key=_time_order)[-window:])
        return [name for name in ordered if times[name] in last]

    def _window_key(self, keys: Mapping[str, Mapping[str, object]]) -> str | None:
        """Return the key that the window runs along, given the keys of each partition."""
        known = list(dict.fromkeys(key for each in keys.values() for key in each))
        if self.window_by is None and not known:
            return None
        if self.window_by is None and len(known) > 1:
            raise InputError(
                f"The partitions have several keys ({', '.join(known)}), so window_by "
                "(--window-by) must say which one the window runs along."
            )
        key = known[0] if self.window_by is None else self.window_by
        for name, each in keys.items():
            if key not in each:
                hint = f"The keys are: {', '.join(known)}." if known else "There are no hive keys."
                raise InputError(f'The partition {name} has no key "{key}" (--window-by). {hint}')
        return key


def _time_order(values: tuple[str, ...]) -> list[tuple[Any, ...]]:
    """Return a sort key for keys' values: none first, numbers by their size, then other text."""
    return [
        (1, Decimal(text), text)
        if _NUMBER.fullmatch(text)
        else (2 * bool(text), natural_order(text))
        for text in values
    ]

"""The options that the summaries of a state folder depend on."""

from dataclasses import replace
from typing import Any

import numpy as np

from streampca.data.options import Input
from streampca.data.selectors import match
from streampca.errors import InputError
from streampca.fs.digests import content_digest
from streampca.jobs.update.ledger import Ledger
from streampca.store.reading import encode_reading
from streampca.store.state import State


def as_state_began(given: Input, state: State) -> Input:
    """Return the input with the meaning that "lognorm" had when the state folder was begun."""
    settings = state.manifest.settings or {}
    if not settings.get("totals_over_chosen"):
        return given
    return replace(given, reading=replace(given.reading, totals_over_chosen=True))


def checked_settings(given: Input, missing: str, state: State, ledger: Ledger) -> dict[str, Any]:
    """Return the settings of the summaries as JSON values. Refuse a run that has others."""
    reading, weights = given.reading, given.reading.feature_weights
    if weights is not None and not isinstance(weights, str):
        weights = content_digest(np.asarray(weights, np.float64))
    where = sorted((condition.to_json() for condition in reading.where or ()), key=_as_text)
    every = encode_reading(reading) | {
        "missing": missing,
        "feature_weights": weights,
        "where": where or None,
    }
    before = state.manifest.settings
    if before is not None and _excludes_no_further_feature(given, before.get("exclude"), state):
        every["exclude"] = before.get("exclude")
    now = {name: value for name, value in every.items() if value is not None}
    if before is None:
        return now
    # A refusal can ask for `absent` on any night, and version 1 had neither option.
    may_be_added = {"absent", "na_values"} if state.manifest.version == 1 else {"absent"}
    # So can a gap in new rows for `missing`. There is no way back, so a night without any must not.
    is_asked_for = before.get("missing") == "error" != missing and ledger.has_news()
    may_change = {"missing"} if is_asked_for else set()
    for name in sorted((before.keys() | (now.keys() - may_be_added)) - may_change):
        old, new = before.get(name), now.get(name)
        if old != new and _as_text(old) != _as_text(new):
            raise InputError(
                f"{state.folder}: its summaries were made with {name}={old!r}, but "
                f"this run has {name}={new!r}. Use the same, or start a new state folder."
            )
    return now


def _excludes_no_further_feature(given: Input, before: list[Any] | None, state: State) -> bool:
    """Tell whether `exclude` has only grown by names, and refuse one that is of a feature."""
    now, earlier = list(given.reading.exclude or ()), before or []
    added = [selector for selector in now if selector not in earlier]
    if not (added and set(earlier) <= set(now) and all(isinstance(each, str) for each in added)):
        return False
    schema = state.features()
    names = schema.raw.names if schema else None
    if not names:
        return False
    # The features of a list column v are v[0], v[1] and so on.
    columns = list(dict.fromkeys([*names, *(name.rpartition("[")[0] or name for name in names)]))
    if found := match(added, columns, len(columns), state.folder, required=False):
        raise InputError(
            f'{state.folder}: began with the feature "{columns[found[0]]}", so exclude (--exclude) '
            "cannot leave it out now. If partitions lack it, take that for a gap with missing "
            "(--missing). To do without it, start a new state folder."
        )
    return True


def _as_text(setting: Any) -> str:
    """Spell a setting so that NaN equals itself, and 5 from Python equals "5" from a command."""
    if isinstance(setting, list):
        return repr([_as_text(item) for item in setting])
    return str(setting)

"""The options that the summaries of a state folder depend on."""

from dataclasses import replace
from typing import Any

import numpy as np

from streampca.data.options import Input
from streampca.errors import InputError
from streampca.fs.digests import content_digest
from streampca.store.reading import encode_reading
from streampca.store.state import State


def as_state_began(given: Input, state: State) -> Input:
    """Return the input with the meaning that "lognorm" had when the state folder was begun."""
    settings = state.manifest.settings or {}
    if not settings.get("totals_over_chosen"):
        return given
    return replace(given, reading=replace(given.reading, totals_over_chosen=True))


def checked_settings(given: Input, missing: str, state: State) -> dict[str, Any]:
    """Return this run's settings as JSON values. Refuse if the summaries were made with others."""
    weights = given.reading.feature_weights
    if weights is not None and not isinstance(weights, str):
        weights = content_digest(np.asarray(weights, np.float64))
    every = encode_reading(given.reading) | {"missing": missing, "feature_weights": weights}
    now = {name: value for name, value in every.items() if value is not None}
    before = state.manifest.settings
    if before is None:
        return now
    # A refusal can ask for `absent` on any night, and version 1 had neither option.
    may_be_added = {"absent", "na_values"} if state.manifest.version == 1 else {"absent"}
    for name in sorted(before.keys() | (now.keys() - may_be_added)):
        # Compared as text, because NaN among the na_values differs from itself.
        if before.get(name) != now.get(name) and str(before.get(name)) != str(now.get(name)):
            raise InputError(
                f"{state.folder}: its summaries were made with {name}={before.get(name)!r}, but "
                f"this run has {name}={now.get(name)!r}. Use the same, or start a new state folder."
            )
    return now

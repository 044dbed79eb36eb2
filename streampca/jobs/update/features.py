"""Which features an update works with: the state folder's, or in a new one a fresh fit's."""

from dataclasses import dataclass

from streampca.data.align import align
from streampca.data.options import Input
from streampca.data.schema import Schema
from streampca.engine.progress import log
from streampca.errors import InputError, listed
from streampca.formats.opening import open_source
from streampca.jobs.update.ledger import Ledger
from streampca.jobs.update.partitions import input_of
from streampca.store.state import State

# The format version with which the rules that choose features last changed.
_PRESENT_RULES = 2


@dataclass(frozen=True, kw_only=True)
class Features:
    """The features of the summaries that an update makes."""

    schema: Schema
    version: int = _PRESENT_RULES  # the format version whose rules chose them


def choose_features(state: State, ledger: Ledger, given: Input) -> Features:
    """Keep the state's features. Where older rules chose them, say if the present ones differ."""
    stored = state.features()
    version = state.manifest.features_version
    if stored is not None and version >= _PRESENT_RULES:
        return Features(schema=stored)
    readable = ledger.readable(ledger.chosen())
    if stored is not None and not readable:
        return Features(schema=stored, version=version)
    if not readable:
        raise InputError(f"{state.folder}: has lost its summaries. Start a new state folder.")
    source = open_source(input_of(given, readable))
    source.log_notes()
    if stored is None:
        return Features(schema=source.schema)
    try:
        order = align(source.schema, stored, source.name, "the stored model", to_add=True)
    except InputError:
        log.warning(
            "%s: keeps the %s that an earlier release chose, but a fresh fit now chooses others: "
            "%s. To change to those, start a new state folder.",
            state.folder,
            _in_words(stored),
            _in_words(source.schema),
        )
        return Features(schema=stored, version=version)
    # The fresh schema also knows the units and the dimensions of the rows.
    return Features(schema=source.schema if order is None else stored)


def _in_words(schema: Schema) -> str:
    details = schema.names or list(schema.grid.dims if schema.grid else ())
    return f"{schema.width:,} features" + (f" ({listed(details)})" if details else "")

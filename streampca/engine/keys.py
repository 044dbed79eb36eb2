"""The digests by which a checkpoint is matched to its run and its pass."""

import json

from streampca.core.stats.tree import Summary
from streampca.data.source import Source
from streampca.engine.plan import Step
from streampca.errors import InputError
from streampca.fs.digests import digest


def run_key(source: Source, options: object) -> str:
    """Return a digest of all that the summaries of every pass depend on."""
    stamp = source.provenance.stamp()
    if stamp is None:
        raise InputError(
            f"checkpoint cannot be used with {source.name}: there is no telling whether its data "
            "has changed since the last run. Pass the path of the data, on a disk or a server that "
            "tells when it was written, or leave out checkpoint."
        )
    preprocessed = source.schema.preprocessed
    signature = preprocessed.signature if preprocessed else None
    return _json_digest({"stamp": stamp, "options": options, "preprocess": signature})


def step_key(step: Step[Summary]) -> str:
    """Return what tells this step from another that the same job could make as the same pass."""
    return _json_digest(step.identity)


def _json_digest(value: object) -> str:
    return digest(json.dumps(value, sort_keys=True))

"""The nightly update: read what is new or changed, merge again, and publish."""

from dataclasses import asdict, replace
from functools import partial
from typing import Any

from streampca.core.model.axes import follow
from streampca.core.model.options import Options
from streampca.core.stats.scatter import Scatter
from streampca.data.derived.rows import no_rows_left
from streampca.data.options import Input
from streampca.engine.resources import Resources, require
from streampca.errors import InputError
from streampca.formats.listing import Listing
from streampca.formats.opening import listed_input
from streampca.fs.digests import digest
from streampca.fs.failures import explain_read_errors, without_credentials
from streampca.fs.locations import Location
from streampca.fs.outputs import OutputFile
from streampca.fs.pool import at_once, together
from streampca.jobs.fit import fit_moments
from streampca.jobs.update.changes import Changes, count_changes
from streampca.jobs.update.features import choose_features
from streampca.jobs.update.ledger import Ledger
from streampca.jobs.update.refresh import Refresh
from streampca.jobs.update.retention import Retention
from streampca.jobs.update.settings import as_state_began, checked_settings
from streampca.jobs.update.summaries import merge_stored, partitions_in_pass
from streampca.results.model import FittedModel
from streampca.results.moments import Accumulated
from streampca.solvers.covariance import solving_bytes
from streampca.solvers.select import require_one_pass
from streampca.store import archive
from streampca.store.manifest import Manifest
from streampca.store.model import encode_options
from streampca.store.state import State, opened_state

__all__ = ["Changes", "Retention", "estimate", "summary", "update"]


def update(
    folder: Location,
    given: Input,
    options: Options,
    retention: Retention,
    resources: Resources,
    output: Location | None = None,
    overwrite: bool = False,
) -> tuple[FittedModel, Changes]:
    """Bring a state folder up to date with the input, and copy its model to `output`."""
    given, found = _input_and_state(folder, given, options, resources)
    with opened_state(folder, found) as state:
        copy = _output_file(output, overwrite, state, given.data) if output else None
        given = as_state_began(given, state)
        ledger = Ledger(state, given, retention)
        settings = checked_settings(given, options.missing, state, ledger)
        previous = state.last_model
        features = choose_features(state, ledger, given)
        # An `exclude` that was added later changes no feature, so it makes no other model.
        reading = replace(given.reading.remembered(), exclude=settings.get("exclude"))
        schema = features.schema
        ledger.read_by(settings, features.version)

        if ledger.stale():
            what = f"An update of {schema.width:,} features"
            require(solving_bytes(schema.width, options), resources.memory, what)
        refresh = Refresh(
            state=state,
            ledger=ledger,
            given=given,
            schema=schema,
            missing=options.missing,
            retention=retention,
            resources=resources,
        )
        fresh = refresh.run()
        if copy:
            copy = copy.clear_of(ledger.further_locations())
        changes = replace(count_changes(state, ledger), new_columns=list(refresh.new_columns))

        files = {name: ledger.entries[name].file for name in ledger.chosen()}
        key = digest(list(files.items()), list(encode_options(options).items()))
        if previous and state.manifest.model_key == key:
            fitted, model_file, groups = previous, state.manifest.model, state.manifest.groups
        else:
            no_rows = Scatter.nothing(schema.width)
            nothing = Accumulated(scatter=no_rows, schema=schema, reading=reading)
            size = partitions_in_pass(schema, options.missing, resources)
            moments, groups = merge_stored(state, files, nothing, fresh=fresh, most_held=size)
            if given.reading.filters and not (moments.scatter.rows or moments.scatter.dropped):
                raise no_rows_left(str(given.data.roots[0]))
            fitted = fit_moments(moments, options, resources, passes=int(changes.read > 0))
            if previous:
                fitted, axes = _with_signs_of(previous, fitted)
                changes = replace(changes, axes=axes)
            model_file = state.name_for(key)
            state.add_model(model_file, fitted)

        outputs = {*state.manifest.outputs, output.identity} if output else state.manifest.outputs
        manifest = Manifest(
            settings=settings,
            features_version=features.version,
            base=ledger.base,
            entries=ledger.entries_to_store(),
            in_model=files,
            groups=groups,
            model=model_file,
            model_key=key,
            outputs=frozenset(map(without_credentials, outputs)),
        )
        state.commit(manifest)
        if copy:  # the next run repairs it if this one stops here
            with copy.create() as file:
                file.write(_bytes_of(state.file(model_file)))
    return replace(fitted, reading=reading), changes


def estimate(
    folder: Location, given: Input, options: Options, retention: Retention, resources: Resources
) -> Changes:
    """Return what an update would do, without reading any rows or changing anything."""
    given, found = _input_and_state(folder, given, options, resources)
    state = found or State(folder)
    given = as_state_began(given, state)
    ledger = Ledger(state, given, retention)
    settings = checked_settings(given, options.missing, state, ledger)
    ledger.read_by(settings, state.manifest.features_version)
    return count_changes(state, ledger)


def summary(fitted: FittedModel, changes: Changes) -> dict[str, Any]:
    """Return what the command prints about an update."""
    return fitted.summary() | asdict(changes) | {"passes": int(changes.read > 0)}


def _input_and_state(
    folder: Location, given: Input, options: Options, resources: Resources
) -> tuple[Input, State | None]:
    """Refuse what an update cannot do. Return the input as a listing, and any state in a store."""
    require_one_pass(options, "Stored summaries")
    if resources.checkpoint is not None:
        raise InputError("checkpoint does not apply to update, which resumes from its state.")
    if folder.local:  # it is read once it is locked
        given, state = listed_input(given), None
    else:
        given, state = together(partial(listed_input, given), partial(State, folder))
    if not isinstance(given.data, Listing):
        raise InputError("update needs paths or URLs, because it must tell which files changed.")
    files = [
        OutputFile(location=folder / name, overwrite=True, inputs=given.data.roots)
        for name in ("manifest.json", "files/summary.npz")
    ]
    at_once(OutputFile.check, files, remote=not folder.local)
    return given, state


def _with_signs_of(
    previous: FittedModel, fitted: FittedModel
) -> tuple[FittedModel, list[dict[str, Any]]]:
    """Return the model with the last one's signs, and the axes that swapped or rotated."""
    model = fitted.model
    components, axes = follow(previous.model.components, model.components, model.explained_variance)
    return replace(fitted, model=replace(model, components=components)), axes


def _output_file(output: Location, overwrite: bool, state: State, listing: Listing) -> OutputFile:
    """Return the terms on which the model is copied to `output`, checked before any work."""
    is_ours = None
    if without_credentials(output.identity) in state.manifest.outputs:
        is_ours = partial(_still_holds_a_model, _last_model_bytes(state))
    own = [state.folder / name for name in ("files", "manifest.json", "lock")]
    file = OutputFile(location=output, overwrite=overwrite, is_ours=is_ours)
    # The files of an input folder may be links to somewhere else.
    return file.clear_of([*listing.roots, *(each.location for each in listing.files), *own])


def _last_model_bytes(state: State) -> bytes:
    name = state.manifest.model
    return _bytes_of(state.file(name)) if state.has(name) else b""


def _still_holds_a_model(last_model: bytes, output: Location) -> bool:
    """Tell whether an earlier output is a model, or a copy of the last one that was cut short."""
    if archive.holds("model", output):
        return True
    with explain_read_errors(output), output.open() as file:
        return last_model.startswith(file.read(len(last_model) + 1))


def _bytes_of(location: Location) -> bytes:
    with explain_read_errors(location):
        return location.read_bytes()

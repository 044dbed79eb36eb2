"""The nightly update: read what is new or changed, merge again, and publish."""

from dataclasses import asdict, replace
from typing import Any

from streampca.core.model.axes import follow
from streampca.core.model.options import Options
from streampca.data.options import Input
from streampca.engine.resources import Resources
from streampca.errors import InputError
from streampca.formats.listing import Listing
from streampca.formats.opening import listed_input
from streampca.fs.digests import digest
from streampca.fs.failures import explain_write_errors
from streampca.fs.locations import Location
from streampca.fs.outputs import check_output
from streampca.jobs.fit import fit_moments
from streampca.jobs.update.night import Changes, Night, Retention
from streampca.jobs.update.summaries import merge_stored
from streampca.results.model import FittedModel
from streampca.results.moments import Accumulated
from streampca.solvers.select import require_covariance
from streampca.store.model import write_model
from streampca.store.state import State, opened_state


def update(
    folder: Location,
    given: Input,
    options: Options,
    retention: Retention,
    resources: Resources,
    output: Location | None = None,
    overwrite: bool = False,
) -> tuple[FittedModel, Changes]:
    given = _checked(folder, given, options, resources)
    with opened_state(folder) as state:
        manifest = state.manifest
        outputs = set(manifest.get("outputs", ()))
        if output:
            replaceable = overwrite or output.identity in outputs
            check_output(output, [*given.data.roots, folder / "files"], replaceable, folder=False)
            outputs.add(output.identity)
        night = Night(state, given, options, retention)
        names = night.read(resources)
        files = {name: night.entries[name]["file"] for name in names}
        changes, key = night.changes(names), digest(files, options)
        if manifest.get("model_key") == key and night.previous:
            fitted, model_file, groups = night.previous, manifest["model"], manifest["groups"]
        else:
            scatter, groups = merge_stored(state, files, night.schema, night.reading)
            moments = Accumulated(scatter=scatter, schema=night.schema, reading=night.reading)
            fitted = fit_moments(moments, options, resources, passes=int(changes.read > 0))
            if night.previous:
                old, model = night.previous.model.components, fitted.model
                components, axes = follow(old, model.components, model.explained_variance)
                fitted = replace(fitted, model=replace(model, components=components))
                changes = replace(changes, axes=axes)
            write_model(fitted, state.file(model_file := state.name_for(key)))
        entries = night.entries
        if retention.prune:
            entries = {n: e for n, e in entries.items() if n in night.present or n in files}
        content = {
            "settings": night.settings,
            "base": night.base,
            "partitions": entries,
            "in_model": files,
            "groups": groups,
            "model": model_file,
            "model_key": key,
            "outputs": sorted(outputs),
        }
        state.commit(
            content, {model_file, *groups.values(), *(e["file"] for e in entries.values())}
        )
        if output:  # a copy, which the next run repairs if this one stops here
            with (
                state.file(model_file).open() as ours,
                explain_write_errors(output),
                output.create() as copy,
            ):
                copy.write(ours.read())
    return replace(fitted, reading=night.reading), changes


def estimate(
    folder: Location, given: Input, options: Options, retention: Retention, resources: Resources
) -> Changes:
    night = Night(State(folder), _checked(folder, given, options, resources), options, retention)
    names = night.chosen()
    return replace(night.changes(names), read=len(night.stale(names)))


def summary(fitted: FittedModel, changes: Changes) -> dict[str, Any]:
    return fitted.summary() | asdict(changes) | {"passes": int(changes.read > 0)}


def _checked(folder: Location, given: Input, options: Options, resources: Resources) -> Input:
    require_covariance(options, "Stored summaries")
    if resources.checkpoint is not None:
        raise InputError("checkpoint does not apply to update, which resumes from its state.")
    given = listed_input(given)
    if not isinstance(given.data, Listing):
        raise InputError("update needs paths or URLs, because it must tell which files changed.")
    check_output(folder / "manifest.json", given.data.roots, overwrite=True)
    return given

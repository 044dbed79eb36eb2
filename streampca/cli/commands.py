"""The commands. Each turns its flags into a call of one job, and prints the result."""

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

import click

from streampca import __version__
from streampca.cli import flags, terminal

if TYPE_CHECKING:
    from streampca.cli.invocation import Invocation

_EXIT_DRIFT = 3


def _invoked(given: dict[str, Any]) -> "AbstractContextManager[Invocation]":
    """Begin a command. Its machinery is imported only now, so that --help need not wait."""
    from streampca.cli.invocation import invoked

    return invoked(given)


@click.group(
    cls=terminal.Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="streampca")
def main() -> None:
    """Exact PCA for data larger than memory.

    An INPUT is a path, URL or glob. Exit codes: 0 done, 2 wrong usage or bad input, 3 drift,
    1 anything else.
    """


@main.command(epilog="streampca fit 'events/*.parquet' --standardize -k 10 -o model.npz")
@flags.inputs
@flags.output("The model file (.npz).")
@flags.model_options
@flags.reading
@flags.keep
@flags.preparing
@flags.running
@flags.checkpoint
@flags.dry_run
@flags.overwrite
@flags.as_json
def fit(**given: Any) -> None:
    """Fit a model to data, or to files made by accumulate."""
    from streampca.cli import text
    from streampca.core.model.options import Options
    from streampca.jobs import fit as job

    with _invoked(given) as call:
        options, resources, data = call.build(Options), call.resources, call.input()
        output = call.output(data)
        with call.cluster():
            if given["dry_run"]:
                call.show(job.estimate(data, options, resources), text.plan)
            else:
                fitted, _ = job.fit(data, options, resources, output=output)
                call.show(fitted.summary(), text.model)


@main.command(epilog="streampca transform model.npz events/ --keep user_id -o scores.parquet")
@flags.model_file
@flags.inputs
@flags.output("Ends in .zarr, .npy, .parquet, .csv, .nc or .h5ad.")
@flags.scores
@flags.components("N|0.95", "Use only the first components: a count or a fraction of the variance.")
@flags.missing_in_new_rows
@flags.reading
@flags.keep
@flags.running
@flags.checkpoint
@flags.dry_run
@flags.overwrite
@flags.as_json
def transform(**given: Any) -> None:
    """Write the scores of each row, in the input's order."""
    from streampca.cli import text
    from streampca.jobs import write as job

    with _invoked(given) as call:
        if not given["outliers"]:
            call.refuse_flags(["alpha"], without="--outliers")
        fitted, data, target = call.model(), call.input(), call.target()
        request, resources = call.build(job.WriteOptions), call.resources
        with call.cluster():
            if given["dry_run"]:
                call.show(job.estimate(fitted, data, target, request, resources), text.plan)
            else:
                call.show(job.write(fitted, data, target, request, resources), text.written)


@main.command(epilog="streampca inspect model.npz --loadings correlation -o loadings.csv")
@flags.model_file
@flags.loadings
@flags.output("Write the loadings here (.csv, .parquet or .nc).", required=False)
@flags.overwrite
@flags.as_json
def inspect(**given: Any) -> None:
    """Describe a model. Prints its variances, features and options, or its loadings."""
    from streampca.cli import text
    from streampca.jobs.loadings.labels import described

    with _invoked(given) as call:
        kind = given["loadings"]
        if kind is None:
            call.refuse_flags(["output"], without="--loadings KIND")
        if given["output"] is None:
            call.refuse_flags(["overwrite"], without="-o")
        fitted = call.model()
        if kind is None:
            call.show(fitted.summary(), text.inspection)
        elif given["output"] is None:
            found = described(fitted, kind, briefly=not given["as_json"])
            call.show(fitted.summary() | {"loadings": found}, text.loadings)
        else:
            from streampca.jobs.loadings.files import write_loadings

            output = call.output(None, suffix="")
            write_loadings(fitted, kind, output)
            call.show(fitted.summary() | {"output": str(output)}, text.wrote_file)


@main.command(epilog="streampca accumulate events/day=2025-01-24 -o parts/2025-01-24.npz")
@flags.inputs
@flags.output("The moments file (.npz).")
@flags.missing
@flags.reading
@flags.keep
@flags.preparing
@flags.running
@flags.checkpoint
@flags.dry_run
@flags.overwrite
@flags.as_json
def accumulate(**given: Any) -> None:
    """Sum up data into a small file. fit merges any number of them."""
    from streampca.cli import text
    from streampca.core.model.options import Options
    from streampca.jobs import accumulate as job

    with _invoked(given) as call:
        missing, resources, data = call.build(Options).missing, call.resources, call.input()
        output = call.output(data)
        with call.cluster():
            if given["dry_run"]:
                call.show(job.estimate(data, missing, resources), text.plan)
            else:
                moments = job.accumulate(data, missing, resources, output=output)
                call.show(moments.summary(), text.accumulated)


@main.command(epilog="streampca update state/ events/ --window 90 -k 10 -o latest.npz")
@click.argument("state", metavar="STATE")
@flags.inputs
@flags.output("Where to publish the model (.npz).")
@flags.model_options
@flags.retention
@flags.reading
@flags.keep
@flags.preparing
@flags.running
@flags.dry_run
@flags.overwrite
@flags.as_json
def update(**given: Any) -> None:
    """Refit from the partitions that are new or changed. Safe to retry at any moment."""
    from streampca.cli import text
    from streampca.core.model.options import Options
    from streampca.fs.locations import Location
    from streampca.jobs.update import run as job

    with _invoked(given) as call:
        state, data, resources = Location.of(given["state"]), call.input(), call.resources
        options, retention = call.build(Options), call.build(job.Retention)
        if given["dry_run"]:
            changes = job.estimate(state, data, options, retention, resources)
            call.show(vars(changes), text.update_plan)
            return
        output, overwrite = call.target(".npz"), bool(given["overwrite"])
        with call.cluster():
            fitted, changes = job.update(
                state, data, options, retention, resources, output=output, overwrite=overwrite
            )
        call.show(job.summary(fitted, changes), text.updated)


@main.command(epilog="streampca drift model.npz events/ --where 'day>=2025-01-24'")
@flags.model_file
@flags.inputs
@flags.thresholds
@flags.missing_in_new_rows
@flags.reading
@flags.running
@flags.as_json
def drift(**given: Any) -> None:
    """Compare data, moments or another model with MODEL. Exit code 3 means drift."""
    from streampca.cli import text
    from streampca.core.model.drift import Thresholds
    from streampca.jobs import drift as job

    with _invoked(given) as call, call.cluster():
        result = job.drift(call.model(), call.input(), call.build(Thresholds), call.resources)
        call.show(vars(result), text.drift)
    if result.drifted:
        raise SystemExit(_EXIT_DRIFT)


@main.command(epilog="streampca report model.npz events/ -o report.html")
@flags.model_file
@click.argument("inputs", metavar="[INPUT...]", nargs=-1)
@flags.output("The page (.html).")
@flags.color
@flags.missing_in_new_rows
@flags.reading
@flags.keep
@flags.running
@flags.overwrite
@flags.as_json
def report(**given: Any) -> None:
    """Write one self-contained HTML page. With INPUT it shows scores and outliers too."""
    from streampca.cli import text
    from streampca.data.options import ReadOptions
    from streampca.fs.failures import extra
    from streampca.fs.locations import Location

    with _invoked(given) as call:
        if not given["inputs"]:
            call.refuse_flags(["missing", "color", *vars(ReadOptions())], without="an INPUT")
        with extra("plot", "report"):
            from streampca.report.page import write_report
        fitted, title = call.model(), Location.of(given["model"]).name
        data = call.input() if given["inputs"] else None
        output = call.output(data, suffix="")
        with call.cluster():
            write_report(
                fitted,
                data,
                title=title,
                color=given["color"],
                output=output,
                resources=call.resources,
            )
        call.show({"output": str(output)}, text.wrote_file)

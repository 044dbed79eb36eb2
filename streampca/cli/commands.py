"""The commands."""

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

import click

from streampca import __version__
from streampca.cli import flags

if TYPE_CHECKING:
    from streampca.cli.invocation import Invocation

model_argument = click.argument("model", metavar="MODEL")


def _invoked(given: dict[str, Any]) -> "AbstractContextManager[Invocation]":
    from streampca.cli.invocation import invoked

    return invoked(given)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="streampca")
def main() -> None:
    """Exact PCA for data larger than memory.

    An INPUT is a path, URL or glob. Exit codes: 0 done, 2 wrong usage or bad input, 3 drift,
    1 anything else.
    """


@main.command()
@flags.inputs
@flags.output("The model file (.npz).")
@flags.model
@flags.solver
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
    from streampca.core.options import Options
    from streampca.jobs import fit as job

    with _invoked(given) as call:
        options, resources, data = call.build(Options), call.resources, call.input()
        output = call.output(data)
        with call.cluster():
            if given["dry_run"]:
                call.show(job.estimate(data, options, resources), text.plan)
            else:
                call.show(job.fit(data, options, resources, output=output)[0].summary(), text.model)


@main.command()
@model_argument
@flags.inputs
@flags.output("Ends in .zarr, .npy, .parquet or .csv.")
@flags.keep
@flags.switch("--outliers", help="Add the columns t2, q and outlier.")
@click.option("--alpha", type=float, help="The false-alarm rate of each outlier limit (0.01).")
@flags.switch("--inverse", help="INPUT holds scores: rebuild the rows.")
@flags.switch("--verbatim", help="In CSV, do not escape text that a spreadsheet would run.")
@flags.missing
@flags.reading
@flags.running
@flags.checkpoint
@flags.dry_run
@flags.overwrite
@flags.as_json
def transform(**given: Any) -> None:
    """Write the scores of each row, in the input's order."""
    from dataclasses import replace

    from streampca.cli import text
    from streampca.io.locations import Location
    from streampca.jobs import write as job
    from streampca.jobs.fitted import Fitted

    with _invoked(given) as call:
        fitted = Fitted.read(Location.of(given["model"]))
        if given["missing"]:
            fitted = replace(fitted, options=replace(fitted.options, missing=given["missing"]))
        task = (fitted, call.input(), Location.of(given["output"]), call.build(job.Request))
        with call.cluster():
            if given["dry_run"]:
                call.show(job.estimate(*task, call.resources), text.plan)
            else:
                call.show(job.write(*task, call.resources), text.written)


@main.command()
@model_argument
@flags.as_json
def inspect(**given: Any) -> None:
    """Print a model's variances, features and options."""
    from streampca.cli import text
    from streampca.io.locations import Location
    from streampca.jobs.fitted import Fitted

    with _invoked(given) as call:
        call.show(Fitted.read(Location.of(given["model"])).summary(), text.inspection)


@main.command()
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
    from streampca.core.options import Options
    from streampca.jobs import moments as job

    with _invoked(given) as call:
        missing, resources, data = call.build(Options).missing, call.resources, call.input()
        output = call.output(data)
        with call.cluster():
            if given["dry_run"]:
                call.show(job.estimate(data, missing, resources), text.plan)
            else:
                moments = job.accumulate(data, missing, resources, output=output)
                call.show(moments.summary(), text.accumulated)

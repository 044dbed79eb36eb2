"""The flags that commands share. One that is not given is not passed on, so none has a default."""

from collections.abc import Callable
from functools import partial
from typing import Any

import click

from streampca.cli.help import Option

Command = Callable[..., Any]
Flag = Callable[[Command], Command]


def under(heading: str) -> Callable[..., Flag]:
    """Return a `click.option` for flags that --help lists under this heading."""
    return partial(click.option, cls=Option, heading=heading)


of_output = under("Output")
of_model = under("Model")
of_input = under("Input")
of_text = under("Text files")
of_running = under("Running")


def switch(option: Callable[..., Flag], *names: str, help: str, value: bool = True) -> Flag:
    """Return a flag that takes no argument, and is None unless it is given."""
    return option(*names, flag_value=value, default=None, type=click.BOOL, help=help)


def output(what: str, *, required: bool = True) -> Flag:
    """Return the flag -o, with `what` as its help."""
    return of_output("-o", "--output", required=required, metavar="PATH", help=what)


def components(metavar: str, help: str) -> Flag:
    """Return the flag -k."""
    names = ("-k", "--components", "n_components")
    return of_model(*names, metavar=metavar, callback=_components, help=help)


def _group(*flags: Flag) -> Flag:
    """Return one decorator that adds all these flags, in this order."""

    def decorate(command: Command) -> Command:
        for flag in reversed(flags):
            command = flag(command)
        return command

    return decorate


def _components(context: click.Context, flag: click.Parameter, text: str | None) -> Any:
    """Read -k as a count, else as a fraction, else as a word."""
    if text is None:
        return None
    for parse in (int, float):
        try:
            return parse(text)
        except ValueError:
            continue
    return text.lower()


def _names(context: click.Context, flag: click.Parameter, texts: tuple[str, ...]) -> Any:
    """Read lists of names, in which a name that holds a comma is quoted."""
    import csv

    rows = csv.reader(texts, skipinitialspace=True)
    return [name for row in rows for name in row if name] or None


def _keys(context: click.Context, flag: click.Parameter, texts: tuple[str, ...]) -> Any:
    """Read --key as one name, or as a list of several."""
    names = _names(context, flag, texts)
    return names[0] if names and len(names) == 1 else names


def _texts(context: click.Context, flag: click.Parameter, texts: tuple[str, ...]) -> Any:
    """Pass on each use of a flag as it was typed."""
    return list(texts) or None


def _numbers(context: click.Context, flag: click.Parameter, text: str | None) -> Any:
    """Read a list of numbers. Integers stay whole, since a float may round them."""
    if text is None:
        return None
    words = [word.strip() for word in text.split(",") if word.strip()]
    try:
        return [int(word) if word.lstrip("+-").isdecimal() else float(word) for word in words]
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a list of numbers, such as -1,-9999.") from None


def _name_list(name: str, help: str) -> Flag:
    """Return a flag that takes names, and may be repeated."""
    return of_input(name, metavar="A,B", multiple=True, callback=_names, help=help)


model_file = click.argument("model", metavar="MODEL")
inputs = click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
overwrite = switch(of_output, "--overwrite", help="Replace an existing output.")
as_json = switch(of_output, "--json", "as_json", help="Print one JSON object.")
dry_run = switch(of_running, "--dry-run", help="Print the solver, passes and memory, and stop.")
keep = _name_list("--keep", "Columns to copy beside the scores; never features.")
_missing = partial(
    of_model,
    "--missing",
    type=click.Choice(["error", "drop", "mean", "model"], case_sensitive=False),
)
missing = _missing(
    help="Refuse a gap (the default), drop its row, fill in the column's mean, or model the "
    "observed cells alone."
)
missing_in_new_rows = _missing(
    help="Refuse a gap, give its row no scores, fill in the fitted mean, or use the observed "
    "cells alone. Default: as the model was fitted."
)
model_options = _group(
    components("N|0.95|mle", "A count, a fraction of the variance, or mle. Default: all."),
    switch(of_model, "--standardize", help="Scale each column to unit variance."),
    of_model(
        "--clip", type=float, metavar="SD", help="Cap each standardised value at ±SD (fit only)."
    ),
    switch(of_model, "--whiten", help="Give the scores unit variance."),
    switch(of_model, "--no-center", "center", value=False, help="Do not subtract the mean."),
    missing,
    # The registry of solvers checks the name. Listing it here would make --help import NumPy.
    of_model(
        "--solver",
        type=str.lower,
        metavar="NAME",
        help="Such as covariance, gram or iterative. Default: auto, the fastest that fits in "
        "memory.",
    ),
)
reading = _group(
    _name_list(
        "--columns", "Features by name, glob or 0-based position, or by a boolean field of var."
    ),
    _name_list("--exclude", "Columns to leave out."),
    of_input(
        "--where",
        metavar="CONDITION",
        multiple=True,
        callback=_texts,
        help="The rows to use, such as 'day>=2025-01-01' or 'city in Oslo,Bergen'. Repeat it for "
        "conditions that must all hold.",
    ),
    of_input(
        "--key",
        metavar="A,B",
        multiple=True,
        callback=_keys,
        help="The array, variable or layer inside a group. Several are joined side by side.",
    ),
    _name_list(
        "--sample-dims", "The dimensions that count as rows. Default: time, if there is one."
    ),
    of_input(
        "--na-values",
        metavar="N,N",
        callback=_numbers,
        help="Stored values that mark a gap, in place of the file's own. Empty for none.",
    ),
    of_input(
        "--absent",
        type=click.Choice(["error", "fill", "gap"], case_sensitive=False),
        help="What an unwritten or lost chunk is. Default: a gap if its fill value marks one.",
    ),
    of_text("--sep", help=r"The separator: `\t` for tabs, or one space for aligned columns."),
    of_text("--decimal", type=click.Choice([".", ","]), help="The decimal mark."),
    of_text("--encoding", help="The character encoding."),
    of_text("--skip-rows", type=click.IntRange(0), metavar="N", help="Lines above the table."),
    of_text("--header/--no-header", default=None, help="Whether the first row holds names."),
)
preparing = _group(
    of_input("--weights", metavar="COLUMN", help="The column that holds row weights."),
    of_input("--feature-weights", metavar="coslat", help="Weight a grid by area."),
    of_input(
        "--preprocess", type=click.Choice(["l2", "log1p", "lognorm"]), help="Applied to each row."
    ),
)
running = _group(
    of_running("--memory-limit", metavar="SIZE", help="For each process, such as 512MB."),
    of_running("--jobs", "n_jobs", type=int, metavar="N", help="Threads. Default: all cores."),
    of_running("--workers", type=click.IntRange(1), metavar="N", help="Start a local cluster."),
    of_running("--scheduler", metavar="ADDRESS", help="Use a running Dask scheduler."),
    of_running("--scheduler-file", metavar="FILE", help="The same, by its scheduler file."),
)
checkpoint = of_running(
    "--checkpoint",
    metavar="DIR",
    help="Save progress here, so that a rerun reads only what is left.",
)

# The flags of one command each.
scores = _group(
    of_output("--vector", metavar="NAME", help="One list column in place of pc1, pc2 and so on."),
    of_output(
        "--dtype",
        type=click.Choice(["float16", "float32", "float64"], case_sensitive=False),
        help="The numbers' type. Default: float32 for float16 and float32 input, else float64.",
    ),
    switch(
        of_output,
        "--incremental",
        help="Write only the partitions that are new, changed or scored by another model.",
    ),
    switch(of_output, "--outliers", help="Add the columns t2, q and outlier."),
    of_output("--alpha", type=float, help="The false-alarm rate of each outlier limit (0.01)."),
    switch(of_output, "--inverse", help="INPUT holds scores: rebuild the rows."),
    switch(
        of_output, "--verbatim", help="In CSV, do not escape text that a spreadsheet would run."
    ),
)
loadings = of_output(
    "--loadings",
    type=click.Choice(["weight", "correlation", "regression", "contribution"], False),
    help="For each feature and component: its weight in the axis, its correlation with the "
    "score, its change for one standard deviation of the score, or its share of the axis.",
)
color = of_output("--color", metavar="COLUMN", help="Colour the scores by this column or label.")
_of_retention = under("Partitions")
retention = _group(
    _of_retention("--window", type=int, metavar="N", help="Use only the last N partitions."),
    _of_retention("--window-by", metavar="KEY", help="The key that the window runs along."),
    switch(_of_retention, "--keep-deleted", help="Keep vanished partitions in the model."),
    switch(_of_retention, "--prune", help="Delete the summaries of vanished partitions."),
)
_threshold = partial(under("Thresholds"), type=float)
thresholds = _group(
    _threshold("--max-angle", metavar="DEGREES", help="How far the leading axes may turn (10)."),
    _threshold("--max-shift", metavar="SD", help="How far a mean may move (0.25)."),
    _threshold(
        "--max-change", metavar="SHARE", help="How much the variance explained may change (0.05)."
    ),
)

"""The flags that commands share. One that is not given is not passed on, so none has a default."""

from collections.abc import Callable
from typing import Any

import click

Command = Callable[..., Any]


def _group(*flags: Callable[[Command], Command]) -> Callable[[Command], Command]:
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


def _numbers(context: click.Context, flag: click.Parameter, text: str | None) -> Any:
    """Read a list of numbers. Integers stay whole, since a float may round them."""
    if text is None:
        return None
    words = [word.strip() for word in text.split(",") if word.strip()]
    try:
        return [int(word) if word.lstrip("+-").isdecimal() else float(word) for word in words]
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a list of numbers, such as -1,-9999.") from None


def _name_list(name: str, help: str) -> Callable[[Command], Command]:
    """Return a flag that takes names, and may be repeated."""
    return click.option(name, metavar="A,B", multiple=True, callback=_names, help=help)


def switch(*names: str, help: str, value: bool = True) -> Callable[[Command], Command]:
    """Return a flag that takes no argument, and is None unless it is given."""
    return click.option(*names, flag_value=value, default=None, type=click.BOOL, help=help)


def output(what: str) -> Callable[[Command], Command]:
    """Return the flag -o, with `what` as its help."""
    return click.option("-o", "--output", required=True, metavar="PATH", help=what)


model_file = click.argument("model", metavar="MODEL")
inputs = click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
overwrite = switch("--overwrite", help="Replace an existing output.")
as_json = switch("--json", "as_json", help="Print one JSON object.")
dry_run = switch("--dry-run", help="Print the solver, passes and memory, and stop.")
keep = _name_list("--keep", "Columns to copy beside the scores; never features.")
missing = click.option(
    "--missing",
    type=click.Choice(["error", "drop", "mean", "model"], case_sensitive=False),
    help="Refuse a gap (the default), drop its row, fill in the column's mean, or model the "
    "observed cells alone.",
)
model_options = _group(
    click.option(
        "-k",
        "--components",
        "n_components",
        metavar="N|0.95|mle",
        callback=_components,
        help="A count, a fraction of the variance, or mle. Default: all.",
    ),
    switch("--standardize", help="Scale each column to unit variance."),
    switch("--whiten", help="Give the scores unit variance."),
    switch("--no-center", "center", value=False, help="Do not subtract the mean."),
    missing,
)
# The registry of solvers checks the name. Listing it here would make --help import NumPy.
solver = click.option(
    "--solver",
    type=str.lower,
    metavar="NAME",
    help="Such as covariance, gram or iterative. Default: auto, the fastest that fits in memory.",
)
reading = _group(
    _name_list("--columns", "Features by name, glob or 0-based position."),
    _name_list("--exclude", "Columns to leave out."),
    click.option("--key", help="The array, variable or layer inside a group."),
    _name_list(
        "--sample-dims", "The dimensions that count as rows. Default: time, if there is one."
    ),
    click.option(
        "--na-values",
        metavar="N,N",
        callback=_numbers,
        help="Stored values that mark a gap, in place of the file's own. Empty for none.",
    ),
    click.option(
        "--absent",
        type=click.Choice(["error", "fill", "gap"], case_sensitive=False),
        help="What an unwritten or lost chunk is. Default: a gap if its fill value marks one.",
    ),
    click.option("--sep", help=r"Text files: the separator; \t for tabs, ' ' for aligned spaces."),
    click.option("--decimal", type=click.Choice([".", ","]), help="Text files: the decimal mark."),
    click.option("--encoding", help="Text files: the character encoding."),
    click.option("--skip-rows", type=click.IntRange(0), help="Text files: lines above the table."),
    click.option("--header/--no-header", default=None, help="Text files: a first row of names?"),
)
preparing = _group(
    click.option("--weights", metavar="COLUMN", help="The column that holds row weights."),
    click.option("--feature-weights", metavar="coslat", help="Weight a grid by area."),
    click.option(
        "--preprocess", type=click.Choice(["l2", "log1p", "lognorm"]), help="Applied to each row."
    ),
)
running = _group(
    click.option("--memory-limit", metavar="SIZE", help="For each process, such as 512MB."),
    click.option("--jobs", "n_jobs", type=int, metavar="N", help="Threads. Default: all cores."),
    click.option("--workers", type=click.IntRange(1), metavar="N", help="Start a local cluster."),
    click.option("--scheduler", metavar="ADDRESS", help="Use a running Dask scheduler."),
    click.option("--scheduler-file", metavar="FILE", help="The same, by its scheduler file."),
)
checkpoint = click.option("--checkpoint", metavar="DIR", help="Continue from here if interrupted.")

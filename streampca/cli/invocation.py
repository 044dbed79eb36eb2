"""One run of a command: its flags as the jobs' own objects, its notes and its exit code."""

import json
import logging
import signal
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields, replace
from typing import Any, TypeVar

import click

from streampca.data.options import Input, ReadOptions
from streampca.engine.cluster import connected
from streampca.engine.resources import Resources
from streampca.errors import InputError, OutputError, StreamPCAError
from streampca.formats.opening import listed_input
from streampca.fs.locations import Location
from streampca.fs.outputs import OutputFile
from streampca.results.model import FittedModel
from streampca.store.model import read_model

Record = TypeVar("Record")


class Invocation:
    def __init__(self, flags: Mapping[str, Any]) -> None:
        self.flags = {name: value for name, value in flags.items() if value is not None}

    def build(self, cls: type[Record]) -> Record:
        names = {field.name for field in fields(cls)} & self.flags.keys()  # type: ignore[arg-type]
        return cls(**{name: self.flags[name] for name in names})

    @property
    def resources(self) -> Resources:
        return self.build(Resources)

    def input(self) -> Input:
        return listed_input(Input(list(self.flags["inputs"]), self.build(ReadOptions)))

    def model(self) -> FittedModel:
        fitted = read_model(Location.of(self.flags["model"]))
        missing = self.flags.get("missing", fitted.options.missing)
        return replace(fitted, options=replace(fitted.options, missing=missing))

    def output(self, given: Input | None, suffix: str = ".npz") -> OutputFile:
        """The output file, checked before any work is done."""
        output = OutputFile(
            location=self.target(suffix), overwrite=self.flags.get("overwrite", False)
        )
        listing = given.data if given else None
        return output.clear_of(
            [*listing.roots, *(file.location for file in listing.files)] if listing else ()
        )

    def target(self, suffix: str = "") -> Location:
        target = Location.of(self.flags["output"])
        if not target.name.lower().endswith(suffix):
            raise OutputError(f"{target}: the name must end in {suffix}.")
        if "model" in self.flags and target.overlaps(Location.of(self.flags["model"])):
            raise OutputError(f"{target}: overlaps the model. Write somewhere else.")
        return target

    def require_for(self, needed: str, *flags: str) -> None:
        """Flags that would do nothing without another."""
        for flag in self.flags.keys() & set(flags) if not self.flags.get(needed) else ():
            what = "an INPUT" if needed == "inputs" else f"--{needed}"
            raise InputError(f"--{flag.replace('_', '-')} does nothing without {what}.")

    def cluster(self) -> Any:
        return connected(*map(self.flags.get, ("workers", "scheduler", "scheduler_file")))

    def show(self, result: Mapping[str, Any], as_text: Callable[[Any], str]) -> None:
        click.echo(json.dumps(result) if self.flags.get("as_json") else as_text(result))


@contextmanager
def invoked(flags: Mapping[str, Any]) -> Iterator[Invocation]:
    log, notes = logging.getLogger("streampca"), logging.StreamHandler(sys.stderr)
    level = log.level
    log.addHandler(notes)
    log.setLevel(logging.INFO)
    # A batch system's SIGTERM gets the same clean-up as Ctrl-C.
    on_term = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: log.warning("Warning: %s", message)
            yield Invocation(flags)
    except StreamPCAError as error:
        click.echo(f"Error: {error}", err=True)
        sys.exit(2)
    finally:
        signal.signal(signal.SIGTERM, on_term)
        log.removeHandler(notes)
        log.setLevel(level)

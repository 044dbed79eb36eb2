"""One run of a command: its flags as the jobs' own objects, its notes and its exit code."""

import json
import logging
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import fields
from typing import Any, TypeVar

from streampca.cli import terminal
from streampca.data.options import Input, ReadOptions
from streampca.engine.resources import Resources
from streampca.engine.schedulers.connect import connected
from streampca.errors import InputError, OutputError, StreamPCAError
from streampca.formats.opening import listed_input
from streampca.fs.locations import Location
from streampca.fs.outputs import OutputFile
from streampca.results.model import FittedModel
from streampca.results.truncation import truncated
from streampca.store.model import read_model

Record = TypeVar("Record")
_EXIT_BAD_INPUT = 2  # as click has it for wrong usage


class Invocation:
    """The flags that were given to a command, and what they stand for."""

    def __init__(self, flags: Mapping[str, Any]) -> None:
        self.flags = {name: value for name, value in flags.items() if value is not None}

    def build(self, cls: type[Record]) -> Record:
        """Return a dataclass, filled in from the flags that have the names of its fields."""
        names = {field.name for field in fields(cls)} & self.flags.keys()  # type: ignore[arg-type]
        return cls(**{name: self.flags[name] for name in names})

    @property
    def resources(self) -> Resources:
        """What the command may use."""
        return self.build(Resources)

    def input(self) -> Input:
        """Return the files that INPUT names, with the flags that say how to read them."""
        return listed_input(Input(data=list(self.flags["inputs"]), reading=self.build(ReadOptions)))

    def model(self) -> FittedModel:
        """Read MODEL, cut it down to -k, and let --missing overrule what it does about gaps."""
        fitted = read_model(Location.of(self.flags["model"]))
        if "n_components" in self.flags:
            fitted = truncated(fitted, self.flags["n_components"])
        missing = self.flags.get("missing", fitted.options.missing)
        return fitted.for_new_rows(whiten=fitted.options.whiten, missing=missing)

    def target(self, suffix: str = "") -> Location:
        """Return the place that -o names, which must end in `suffix` and be clear of MODEL."""
        target = Location.of(self.flags["output"])
        if not target.name.lower().endswith(suffix):
            raise OutputError(f"{target}: the name must end in {suffix}.")
        if any(target.overlaps(model) for model in self._models()):
            raise OutputError(f"{target}: overlaps the model. Write somewhere else.")
        return target

    def output(self, given: Input | None, suffix: str = ".npz") -> OutputFile:
        """Return the one file that -o names, checked before any work is done."""
        overwrite = self.flags.get("overwrite", False)
        needed = self._models()
        if given is not None:
            needed += [*given.data.roots, *(file.location for file in given.data.files)]
        return OutputFile(location=self.target(suffix), overwrite=overwrite).clear_of(needed)

    def refuse_flags(self, names: Iterable[str], *, without: str) -> None:
        """Refuse any of these flags, which would do nothing without something that is missing."""
        for name in names:
            if name in self.flags:
                raise InputError(f"--{name.replace('_', '-')} does nothing without {without}.")

    def cluster(self) -> AbstractContextManager[Any]:
        """Return a context in which the cluster that the flags ask for, if any, does the work."""
        flag = self.flags.get
        return connected(flag("workers"), flag("scheduler"), flag("scheduler_file"))

    def show(self, result: Mapping[str, Any], as_lines: Callable[[Any], list[str]]) -> None:
        """Print a result, as JSON if --json was given."""
        terminal.show([json.dumps(result)] if self.flags.get("as_json") else as_lines(result))

    def _models(self) -> list[Location]:
        return [Location.of(self.flags["model"])] if "model" in self.flags else []


@contextmanager
def invoked(flags: Mapping[str, Any]) -> Iterator[Invocation]:
    """Run a command's body with its notes shown, and an error as one line and an exit code."""
    try:
        with _notes_shown(), _terminate_as_interrupt():
            yield Invocation(flags)
    except StreamPCAError as error:
        terminal.show([f"Error: {error}"], to_stderr=True)
        sys.exit(_EXIT_BAD_INPUT)


@contextmanager
def _notes_shown() -> Iterator[None]:
    """Send what is logged, and warnings, to standard error."""
    log, notes = logging.getLogger("streampca"), terminal.Notes()
    level = log.level
    log.addHandler(notes)
    log.setLevel(logging.INFO)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: log.warning("Warning: %s", message)
            yield
    finally:
        log.removeHandler(notes)
        log.setLevel(level)


@contextmanager
def _terminate_as_interrupt() -> Iterator[None]:
    """Give a batch system's SIGTERM the same clean-up as Ctrl-C."""
    if threading.current_thread() is not threading.main_thread():
        yield  # signals belong to the program that started this thread
        return
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)

"""An output that is one file, such as a model or a report."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import IO

from streampca.fs.failures import explain_write_errors
from streampca.fs.locations import Location
from streampca.fs.outputs.checks import check_name, check_output


@dataclass(frozen=True, kw_only=True)
class OutputFile:
    """One file that the user asked for, and the terms on which it may be written."""

    location: Location
    overwrite: bool = False
    # Tells whether what is there already may be replaced even without `overwrite`.
    is_ours: Callable[[Location], bool] | None = None
    inputs: Sequence[Location] = ()

    def __str__(self) -> str:
        return str(self.location)

    def clear_of(self, inputs: Sequence[Location]) -> "OutputFile":
        """Return the same output, checked now and at publishing against these inputs too."""
        output = replace(self, inputs=inputs if not self.inputs else [*self.inputs, *inputs])
        output.check()
        return output

    def check(self) -> None:
        """Refuse an output that would destroy something or cannot be written."""
        check_output(self.location, self.inputs, self._is_replaceable(), folder=False)

    @contextmanager
    def create(self) -> Iterator[IO[bytes]]:
        """Write the file all or nothing, through any link. It is checked just before it appears."""
        real = self.location.real
        with explain_write_errors(self), real.create(may_replace=self._check_again) as file:
            yield file

    def _check_again(self) -> bool:
        """Refuse if harm would be done by now, and tell whether a file may be replaced."""
        replaceable = self._is_replaceable()
        check_name(self.location, self.inputs, overwrite=replaceable, folder=False)
        return replaceable

    def _is_replaceable(self) -> bool:
        if self.overwrite or self.is_ours is None:
            return self.overwrite
        with explain_write_errors(self):
            is_file = self.location.fs.isfile(self.location.real.path)
        return bool(is_file) and self.is_ours(self.location)

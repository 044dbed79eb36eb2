"""An output that is one file, such as a model or a report."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import IO

from streampca.fs.failures import explain_write_errors
from streampca.fs.locations import Location
from streampca.fs.outputs.checks import check_name, check_output, check_overlap


@dataclass(frozen=True, kw_only=True)
class OutputFile:
    """One file that the user asked for, and the terms on which it may be written."""

    location: Location
    overwrite: bool = False
    # Tells whether what is there already may be replaced even without `overwrite`.
    is_ours: Callable[[Location], bool] | None = None
    inputs: Sequence[Location] = ()
    is_checked: bool = False  # whether it has passed `check` with these inputs

    def __str__(self) -> str:
        return str(self.location)

    def clear_of(self, inputs: Sequence[Location]) -> "OutputFile":
        """Return the same output, checked now and at publishing against these inputs too."""
        known = {(place.fs.protocol, place.path) for place in self.inputs}
        further = [place for place in inputs if (place.fs.protocol, place.path) not in known]
        output = replace(self, inputs=[*self.inputs, *further], is_checked=True)
        if self.is_checked:
            check_overlap(self.location, further)
        else:
            output.check()
        return output

    def check(self) -> None:
        """Refuse an output that would destroy something or cannot be written."""
        check_output(self.location, self.inputs, self._is_replaceable, folder=False)

    @contextmanager
    def create(self) -> Iterator[IO[bytes]]:
        """Write the file all or nothing, through any link. It is checked just before it appears."""
        real = self.location.real
        with explain_write_errors(self), real.create(may_replace=self._check_again) as file:
            yield file

    def _check_again(self) -> bool:
        """Refuse if harm would be done by now, and tell whether a file may be replaced."""
        found = check_name(self.location, self.inputs, overwrite=self._is_replaceable, folder=False)
        return self.overwrite or found.is_file

    def _is_replaceable(self) -> bool:
        """Tell whether the file that is there may be replaced."""
        return self.overwrite or (self.is_ours is not None and self.is_ours(self.location))

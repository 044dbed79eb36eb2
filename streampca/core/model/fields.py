"""The columns of a result, as sinks and pictures know them."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Field:
    """One named column of the results for each row."""

    name: str
    # A flag is carried as 0, 1 or NaN beside the numbers, and a table stores it as true or false.
    is_flag: bool = False
    # The value above which a row is unusual, if there is one. A sample keeps the rows furthest out.
    limit: float | None = None

"""Where the table is in a text file, and what its columns hold, judged from its first rows.

CleverCSV finds the separator. What is decided here is particular to tables of numbers.
"""

import codecs
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from streampca.data.options import ReadOptions
from streampca.errors import InputError
from streampca.formats.tables import numbers
from streampca.formats.tables.csv import text_bytes
from streampca.formats.tables.csv.header import fit_names, split_header
from streampca.formats.tables.csv.rows import columns_of, kind_of, parse_rows, usual_width
from streampca.formats.tables.numbers import Notation, is_number
from streampca.fs.locations import Location

_HEAD_BYTES, _HEAD_LINES = 1 << 17, 24
_SAMPLE_CELLS = 3000
_ENCODINGS = ["utf_8", "cp1252", "utf_16"]
_SEPARATORS = (",", ";", "\t", "|")
_SPELT = {r"\t": "\t", "tab": "\t", "space": " ", r"\s+": " "}
_PERHAPS_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_HINT = " If the line is a heading, see --skip-rows and --header."


@dataclass(frozen=True)
class Layout:
    encoding: str
    newline: bytes
    separator: str
    notation: Notation
    start: int  # the offset of the first row of data
    schema: Any  # int64 only marks whole numbers; they are read as float64
    named: bool
    has_rows: bool
    titles: int  # rows passed over above the table
    blank: frozenset[str]  # columns with no value in the first rows


def find_layout(file: Location, reading: ReadOptions, named: bool | None = None) -> Layout:
    """`named` says whether related files had a header."""
    encoding, offset, lines = _head(file, reading.encoding)
    skipped = reading.skip_rows or 0
    separator = _SPELT.get(reading.sep or "", reading.sep) or _separator(lines[skipped:])
    if len(separator) != 1 or not separator.isascii():
        raise InputError(f"sep (--sep) must be one character, not {reading.sep!r}.")
    every = rows = parse_rows(lines, separator, skipped)
    names, rows = split_header(file, rows, reading, named) if rows else (None, rows)
    width = usual_width(rows) if rows else len(names or ())
    stride = max(len(rows) * width // _SAMPLE_CELLS, 1) if len(rows) > 2 * _HEAD_LINES else 1
    columns = columns_of(rows[::stride], width)
    if names is not None and rows:
        names = fit_names(file, names, columns, rows[0].line)
    kinds = [kind_of(column) for column in columns]
    labels = names or [str(at) for at in range(width)]
    fields = [
        # An empty column with no name comes from a separator at the end of each line.
        (label, kind or (pa.float64() if names and label else pa.null()))
        for label, kind in zip(labels, kinds, strict=True)
    ]
    numeric = [
        c
        for column, kind in zip(columns, kinds, strict=True)
        if kind != pa.string()
        for c in column
    ]
    before = "".join(lines[: rows[0].line if rows else None])
    return Layout(
        encoding,
        b"\r"
        if lines and not any(line.endswith("\n") for line in lines) and len(lines) > 1
        else b"\n",
        separator,
        _notation(file, numeric, separator, reading.decimal),
        offset + len(before.encode("utf-8" if text_bytes.is_wide(encoding) else encoding)),
        pa.schema(fields),
        names is not None,
        bool(rows),
        len(every) - len(rows) - (names is not None),
        frozenset(label for label, kind in zip(labels, kinds, strict=True) if kind is None),
    )


def _head(file: Location, encoding: str | None) -> tuple[str, int, list[str]]:
    """The encoding, the length of any byte-order mark, and the first whole lines."""
    size, data = _HEAD_BYTES, b""
    with text_bytes.opened(file) as stream:
        while more := stream.read(size - len(data)):
            data += more
            enough = max(data.count(b"\n"), data.count(b"\r")) >= _HEAD_LINES or size > 8 << 20
            if len(data) == size and enough and re.search(b"[\r\n].+[\r\n]", data, re.S):
                break
            if size > text_bytes.LONGEST_ROW:
                raise ValueError("it is not a text table: no line ends were found")
            size *= 2 if len(data) == size else 1
    try:
        encoding = codecs.lookup(encoding or _encoding(data)).name.removesuffix("-sig")
        text = codecs.getincrementaldecoder(encoding)().decode(data)
    except (LookupError, UnicodeError) as error:
        raise InputError(f"{file}: is not text as expected ({error}). See --encoding.") from error
    if text.count("\0") > 8 or text.startswith("PK\x03\x04"):
        raise InputError(
            f"{file}: is not in a format that streampca reads. Save it as CSV or Parquet."
        )
    lines = text_bytes.lines(text.removeprefix("\ufeff"))
    return encoding, 3 * text.startswith("\ufeff"), lines[:-1] if more else lines


def _encoding(data: bytes) -> str:
    from charset_normalizer import from_bytes

    whole = data[: data.rfind(b"\n") & ~1] if len(data) >= _HEAD_BYTES else data
    matches = from_bytes(whole, cp_isolation=_ENCODINGS, threshold=1.0)
    # Bytes that are valid UTF-8 are that, whatever else they could be.
    matches_by_doubt = sorted(matches, key=lambda match: "utf_8" not in match.could_be_from_charset)
    return matches_by_doubt[0].encoding if matches_by_doubt else "utf_8"


def _separator(lines: Sequence[str]) -> str:
    filled = [line.strip("\r\n") for line in lines if line.strip()]
    body = [line[:2000] for line in filled[len(filled) // 3 :][:12]]  # below any title
    candidates = [m for m in _SEPARATORS if sum(m in line for line in body) > len(body) / 2]
    if "," in candidates and _comma_is_decimal(filled, body, "".join(candidates[1:])):
        candidates.remove(",")
    if len(candidates) > 1:
        from clevercsv import Sniffer

        if (found := Sniffer().sniff("\n".join(body), candidates)) and found.delimiter:
            return str(found.delimiter)
    if candidates:
        return candidates[0]
    return " " if any(len(line.split()) > 1 for line in body) else ";"


def _comma_is_decimal(lines: Sequence[str], body: Sequence[str], others: str) -> bool:
    """CleverCSV takes a comma for the separator whenever it gives even rows."""
    if not others and any(len(line.split()) == 1 for line in body):
        # Only a heading of one word tells one column of "1,5" from two columns.
        heading, *rows = (line.strip() for line in lines)
        return heading.isidentifier() and all(is_number(row) for row in rows)
    cells = (cell.strip(' "') for line in body for cell in re.split(f"[{others or ' '}]", line))
    with_comma = [is_number(cell) for cell in cells if "," in cell]
    return sum(with_comma) > len(with_comma) / 2


def _notation(file: Location, cells: list[str], separator: str, decimal: str | None) -> Notation:
    if decimal is not None:
        if decimal not in (".", ","):
            raise InputError(f'decimal must be "." or ",", not {decimal!r}.')
        return Notation(decimal, grouped=True, hint=_HINT)
    commas = [cell for cell in cells if "," in cell and numbers.COMMA_NUMBER.fullmatch(cell)]
    points = [cell for cell in cells if "." in cell and numbers.POINT_NUMBER.fullmatch(cell)]
    decimal, evidence = (",", commas) if len(commas) > len(points) else (".", points)
    # Semicolons go with decimal commas, and other separators with decimal points.
    unusual = (decimal == ",") != (separator == ";")
    if evidence and unusual and all(_PERHAPS_THOUSANDS.fullmatch(cell) for cell in evidence):
        raise InputError(
            f"{file}: in {evidence[0]!r} the {decimal!r} could mark decimals or thousands. "
            'State the decimal mark: --decimal "," or --decimal ".".'
        )
    return Notation(decimal if evidence or separator != ";" else None, hint=_HINT)

"""Small text files from the usual tools, read with the compiled loop and without it."""

import json
import math
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import csv

from streampca import StreamPCAError
from streampca.data.options import ReadOptions
from streampca.data.source import WHOLE
from streampca.formats.format import Request
from streampca.formats.listing import list_inputs
from streampca.formats.tables.csv.source import open_text
from streampca.formats.tables.json_lines.source import open_json_lines
from streampca.formats.tables.scanning import layout
from tests.reference import correlated

X = correlated(60, 4, offset=0)
FRAME = pd.DataFrame(X, columns=list("abcd"))
LABELLED = FRAME.assign(
    name=[f'row {row}, "ä\\"' + "x" * row for row in range(len(X))]
).rename_axis("id")
WITH_GAPS = FRAME.mask(X > 1)


def write_lines(objects, path, **options):
    Path(path).write_text("".join(json.dumps(each, **options) + "\n" for each in objects))


def embeddings(path, shape=(4,), **options):
    objects = (
        {"id": 2**62 + at, "text": f'"ä"\n{at}' if at % 7 else None, "vector": row.tolist()}
        | {"about": {"tags": ["a", "b" * at]}}
        for at, row in enumerate(X.reshape(-1, *shape))
    )
    write_lines(objects, path, **options)


WRITERS = {
    "pandas.csv": lambda path: LABELLED.to_csv(path),
    "windows.csv": lambda path: FRAME.to_csv(
        path, sep=";", decimal=",", index=False, lineterminator="\r\n"
    ),
    "cp1252.tsv": lambda path: LABELLED.to_csv(path, sep="\t", encoding="cp1252"),
    "empty cells.csv": lambda path: WITH_GAPS.to_csv(path, index=False),
    "NA.csv.gz": lambda path: WITH_GAPS.to_csv(path, index=False, na_rep="NA"),
    "arrow.csv": lambda path: csv.write_csv(pa.table(LABELLED), path),
    "numpy.txt": lambda path: np.savetxt(path, X),
    "polars.jsonl": lambda path: pl.from_pandas(WITH_GAPS).write_ndjson(path),
    "pandas.jsonl": lambda path: LABELLED.to_json(path, orient="records", lines=True),
    "vectors.jsonl": embeddings,
    "matrices.jsonl": lambda path: embeddings(path, (2, 2), ensure_ascii=False),
}


def outcome(path, *, scans, **options):
    """Return a file's numbers and the place of its last row, or else its error."""
    open_files = open_json_lines if path.endswith(".jsonl") else open_text
    request = Request(reading=ReadOptions(**options))
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(layout, "_BYTES_WORTH_SCANNING", 0 if scans else math.inf)
            source = open_files(list_inputs([path], None).files, request)
            blocks = [block for part in source.parts(WHOLE) for block in part.read()]
    except StreamPCAError as error:
        return str(error)
    values = np.concatenate([block.values for block in blocks]).astype(float)
    last_row = blocks[-1].place(len(blocks[-1].values) - 1)
    return np.where(np.isnan(values), np.nan, values).tobytes(), last_row

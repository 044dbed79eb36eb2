"""The seam for sinks, and what each sink makes of fields, kept columns and resumed runs."""

import json
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import streampca
from streampca import PCA
from streampca.core.model.fields import Field
from streampca.data.labels import NO_LABELS
from streampca.data.source import Part
from streampca.fs.locations import Location
from streampca.fs.outputs.publishing import Result
from streampca.fs.outputs.staging import staged
from streampca.sinks import registry
from streampca.sinks.pieces import find_pieces, join, piece_location
from streampca.sinks.protocol import Layout, Sink
from tests.engine.test_survival import Counted
from tests.fs.scores import MODEL, SCORES, TABLE, assert_scores, save_partitions
from tests.reference import centred, correlated, save_zarr

LAYOUT = Layout(
    fields=[Field(name="pc1"), Field(name="pc2")],
    dtype=np.dtype(float),
    keep=None,
    rows=90,
    verbatim=False,
    memory_limit=1 << 30,
    scratch_folder=None,
    model_ids={"streampca_model": MODEL.model_.model_id},
    model=MODEL.model_,
    features=None,
    labels=NO_LABELS,
    feature_labels=NO_LABELS,
)


class JsonLinesSink(Sink):
    def write_piece(self, out, part, results):
        for values, _ in results:
            for row in values.tolist():
                line = json.dumps(dict(zip(self.layout.names, row, strict=True)))
                out.write(f"{line}\n".encode())
        return 0

    def finish(self, pieces, result):
        with result.create() as out:
            join(pieces, out)
        return 0


def test_a_sink_is_registered_from_outside(cli, monkeypatch):
    monkeypatch.setattr(registry, "SINKS", dict(registry.SINKS))
    registry.register(".jsonl", JsonLinesSink)
    MODEL.save("m.npz")
    cli("transform", "m.npz", save_partitions(), "-o", "s.jsonl")
    np.testing.assert_allclose(pd.read_json("s.jsonl", lines=True), SCORES, atol=1e-12)
    assert " or .jsonl" in cli("transform", "m.npz", "events", "-o", "s.txt", code=2).stderr


def write_in_attempts(name, attempts, *, layout=LAYOUT, values=SCORES, keep=None, folder=""):
    """Each attempt cuts parts of some rows, writes them all, and counts only its first ones."""
    target, rows, writers = Location.of(name), [], []
    with staged(target, None) as staging:
        for attempt, (part_rows, counted) in enumerate(attempts):
            lengths = [len(values[row : row + part_rows]) for row in range(0, 90, part_rows)]
            parts = [Part(read=None, nbytes=0, memory=0, rows=n, folder=folder) for n in lengths]
            sink = registry.sink_for(target)(layout, parts)
            done = sum(rows)
            starts = [done, *range(done - done % part_rows + part_rows, 90, part_rows)]
            cuts = list(map(slice, starts, [*starts[1:], 90]))
            for number, cut in enumerate(cuts, len(rows)):
                part = replace(parts[0], number=number, rows=len(values[cut]))
                with piece_location(staging.work, attempt, part).create(durable=False) as out:
                    sink.write_piece(out, part, [(values[cut], keep and keep[cut])])
            rows += [len(values[cut]) for cut in cuts[:counted]]
            writers += [attempt] * len(cuts[:counted])
        result = Result(staging, inputs=[], overwrite=False)
        sink.finish(find_pieces(staging.work, rows=rows, attempts=writers), result)
        result.publish(job_key=None, summary={})


@pytest.mark.parametrize("name", ["s.zarr", "s.npy", "s.csv", "s.parquet", "folder.parquet"])
@pytest.mark.parametrize(
    "attempts",
    [[(20, None)], [(20, 2), (20, None)], [(7, 3), (40, None)], [(40, 1), (7, 2), (40, None)]],
)
def test_a_resume_with_parts_of_other_lengths(name, attempts):
    write_in_attempts(name, attempts, folder="day=1" if name.startswith("folder") else "")
    assert_scores(name)
    assert os.listdir() == [name]


@pytest.mark.parametrize("name", ["s.zarr", "s.parquet"])
def test_a_transform_resumes_under_another_memory_limit(name):
    data, counting = correlated(160_000, 48), Counted()
    opened = streampca.open(save_zarr("x.zarr", data, (2000, 48)), preprocess=counting)
    pca = PCA(2, n_jobs=1).fit(opened).set_params(checkpoint="ckpt")
    counting.rows, counting.fail_after = 0, 100_000
    with pytest.raises(KeyboardInterrupt):
        pca.write_scores(opened, name)
    counting.rows, counting.fail_after = 0, np.inf
    pca.set_params(memory_limit="40MB", n_jobs=2).write_scores(opened, name)
    assert 0 < counting.rows < len(data)
    assert_scores(name, np.asarray(centred(data) @ pca.components_.T, float))


@pytest.mark.parametrize("name", ["s.csv", "s.parquet"])
def test_flags_are_found_wherever_they_stand(name):
    fields = [Field(name="low", is_flag=True), Field(name="high", is_flag=True), Field(name="x")]
    values = np.tile([[1, 0, 1], [0, np.nan, 0.5]], (45, 1))
    write_in_attempts(name, [(20, None)], layout=replace(LAYOUT, fields=fields), values=values)
    table = pq.read_table(name) if name == "s.parquet" else pyarrow.csv.read_csv(name)
    expected = [{"low": True, "high": False, "x": 1.0}, {"low": False, "high": None, "x": 0.5}]
    assert table.to_pylist() == expected * 45
    assert table.schema.types == [pa.bool_(), pa.bool_(), pa.float64()]


def test_csv_is_spelt_as_arrow_spells_it():
    text = pa.array(['a,"b"\nc', None, ""] * 30)
    keep = pa.table(
        {
            "text": text,
            "coded": text.dictionary_encode(),
            "large": text.cast(pa.large_string()),
            "number": [2**62, None, -1] * 30,
            "time": pa.array([0, None, 10**9] * 30, pa.timestamp("s", "UTC")),
            "nothing": pa.nulls(90),
        }
    )
    write_in_attempts("s.csv", [(20, None)], layout=replace(LAYOUT, keep=keep.schema), keep=keep)
    expected = keep.append_column("pc1", [SCORES[:, 0]]).append_column("pc2", [SCORES[:, 1]])
    pyarrow.csv.write_csv(expected, "expected.csv")
    assert (
        Path("s.csv").read_text().split("\n")[1:]
        == Path("expected.csv").read_text().split("\n")[1:]
    )


def test_a_formula_in_dictionary_coded_text_is_escaped():
    TABLE.assign(note=pd.Categorical(["=1+1", "-2"] * 45)).to_parquet("x.parquet")
    MODEL.write_scores(streampca.open("x.parquet", keep="note"), "s.csv")
    assert list(pd.read_csv("s.csv")["note"]) == ["'=1+1", "-2"] * 45


def test_row_groups_that_do_not_fit_in_memory():
    keep = pa.table({"id": np.arange(90)})
    layout = replace(LAYOUT, keep=keep.schema, memory_limit=1)
    write_in_attempts("s.parquet", [(7, None)], layout=layout, keep=keep)
    assert_scores("s.parquet")
    assert pq.read_table("s.parquet")["id"].to_pylist() == list(range(90))

"""Formats are told by their content, and those that are not read are named."""

import bz2
import gzip
import pickle
import shutil
import sqlite3
import subprocess
import sys
import tarfile
import zipfile
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import safetensors.numpy
import scipy.io
import scipy.sparse
from matplotlib.image import imsave

import streampca
from streampca import PCA, StreamPCAError
from streampca.formats import registry
from streampca.formats.arrays.numpy import open_array
from streampca.formats.format import Format, Sample
from tests.reference import assert_right, correlated, save_zarr

X = correlated(60, 4)
FRAME = pd.DataFrame(X, columns=list("abcd"))


def write_zip(path, members):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def write_tar(path):
    FRAME.to_csv("inner.csv")
    with tarfile.open(path, "w") as archive:
        archive.add("inner.csv")


def write_sqlite(path):
    with closing(sqlite3.connect(path)) as connection:
        FRAME.to_sql("x", connection)


def write_arrow_stream(path):
    table = pa.table(FRAME)
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table)


def write_hdf5(path, **options):
    with h5py.File(path, "w", **options) as file:
        file["x"] = X


def holding(content):
    return lambda path: Path(path).write_bytes(content)


LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a21\nsize 12345\n"
# By its usual name: how a file is written, and what its refusal says. Where the writer is no
# dependency, the file has the signature that the format's specification gives.
UNREAD = {
    "x.json": (FRAME.to_json, "JSON"),
    "rows.json": (lambda path: FRAME.to_json(path, orient="values"), "JSON"),
    "x.orc": (FRAME.to_orc, "ORC"),
    "x.avro": (pl.from_pandas(FRAME).write_avro, "Avro"),
    "x.png": (lambda path: imsave(path, X), "image"),
    "x.xlsx": (FRAME.to_excel, "Excel"),
    "x.mtx": (lambda path: scipy.io.mmwrite(path, scipy.sparse.coo_array(X)), "Matrix Market"),
    "x.mat": (lambda path: scipy.io.savemat(path, {"x": X}), "MATLAB"),
    "x.pkl": (holding(pickle.dumps(X)), "pickle"),
    "x.db": (write_sqlite, "SQLite"),
    "x.csv.zip": (FRAME.to_csv, "zip file"),
    "x.tar": (write_tar, "tar archive"),
    "x.pt": (lambda path: write_zip(path, {"x/data.pkl": b"\x80\x02"}), "PyTorch"),
    "x.bed": (holding(b"\x6c\x1b\x01" + bytes(range(200))), "PLINK"),
    "x.grib": (holding(b"GRIB\0\0\0\x02" + bytes(200)), "GRIB"),
    "x.xls": (holding(b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(200)), "Excel"),
    "x.rds": (holding(b"X\n\0\0\0\x03" + bytes(200)), "RDS"),
    "x.parquet": (holding(LFS), "git lfs pull"),
}


@pytest.mark.parametrize("name", UNREAD)
def test_a_format_that_is_not_read_is_named_whatever_its_suffix(name):
    write, said = UNREAD[name]
    write(name)
    for suffix in ("", ".csv", ".txt", ".parquet", ".npy", ".h5", ".npz"):
        shutil.copy(name, f"copy{suffix}")
    for path in (name, *Path().glob("copy*")):
        with pytest.raises(StreamPCAError, match=f"^{path}: .*{said}") as refusal:
            PCA(2).fit(path)
        assert "damaged" not in str(refusal.value)


@pytest.mark.parametrize("name", ["x.json", "x.mtx", "x.tar"])
def test_a_compressed_file_is_named_by_what_it_holds(name):
    write, said = UNREAD[name]
    write(name)
    Path(f"{name}.gz").write_bytes(gzip.compress(Path(name).read_bytes()))
    with pytest.raises(StreamPCAError, match=said):
        PCA(2).fit(f"{name}.gz")


def test_a_compressed_array_is_to_be_decompressed():
    np.save("x.npy", X)
    Path("x.npy.bz2").write_bytes(bz2.compress(Path("x.npy").read_bytes()))
    with pytest.raises(StreamPCAError, match="format npy. Decompress it"):
        PCA(2).fit("x.npy.bz2")


def test_unknown_bytes_are_not_taken_for_text():
    X.tofile("x.bin")
    with pytest.raises(StreamPCAError, match="no format that streampca knows.*memmap"):
        PCA(2).fit("x.bin")


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_a_later_file_of_a_folder_is_named_too(suffix):
    Path("in").mkdir()
    FRAME.to_csv("in/a.csv", index=False) if suffix == ".csv" else FRAME.to_parquet("in/a.parquet")
    Path(f"in/b{suffix}").write_bytes(LFS)
    with pytest.raises(StreamPCAError, match=f"in/b{suffix}: is a Git LFS pointer"):
        PCA(2).fit("in")


def test_a_folder_of_images_is_named():
    Path("in").mkdir()
    imsave("in/a.png", X)
    with pytest.raises(StreamPCAError, match="a.png: is an image"):
        PCA(2).fit("in")


def test_a_few_words_in_place_of_a_file_are_not_read_as_a_table():
    Path("x.parquet").write_text("upload failed\n")
    with pytest.raises(StreamPCAError, match="x.parquet: .*(damaged|Parquet)"):
        PCA(2).fit("x.parquet")


READ = {
    "x.parquet": FRAME.to_parquet,
    "x.npy": lambda path: np.save(path, X),
    "x.npz": lambda path: np.savez(path, x=X),
    "x.safetensors": lambda path: safetensors.numpy.save_file({"x": X}, path),
    "x.arrow": FRAME.to_feather,
    "x.arrows": write_arrow_stream,
    "x.jsonl": pl.from_pandas(FRAME).write_ndjson,
    "x.h5": write_hdf5,
    "block.h5": lambda path: write_hdf5(path, userblock_size=1024),
    "x.csv": lambda path: FRAME.to_csv(path, index=False),
    "wide.csv": lambda path: FRAME.to_csv(path, index=False, encoding="utf-16"),
}


@pytest.mark.parametrize("name", READ)
def test_a_file_is_read_whatever_its_suffix(name):
    READ[name](name)
    for suffix in ("", ".csv", ".dat", ".parquet", ".npy", ".nc", ".mat"):
        assert_right(PCA(2).fit(shutil.copy(name, f"copy{suffix}")), X)


@pytest.mark.parametrize("first", ["PAR1", "ORC1", "GRIB", "BZh", "[m]", "{a}", "<x>", "ARROW1"])
def test_a_column_may_be_named_like_a_signature(first):
    FRAME.rename(columns={"a": first}).to_csv("table", index=False)
    assert_right(PCA(2).fit("table"), X)


def test_files_with_a_known_suffix_are_not_read_to_be_listed(monkeypatch):
    for day in range(3):
        Path(f"in/day={day}").mkdir(parents=True)
        FRAME.to_parquet(f"in/day={day}/part.parquet")
        Path(f"in/day={day}/metadata.json").write_text("{}")
    monkeypatch.delattr(Sample, "of")
    assert_right(PCA(2).fit("in"), np.vstack([X] * 3))


def test_libraries_are_imported_only_when_their_format_is_met():
    np.save("x.npy", X)
    program = (
        "import sys; from streampca.data.options import Input; "
        "from streampca.formats.opening import open_source; open_source(Input('x.npy')); "
        "print(*{'pyarrow', 'pandas', 'zarr', 'h5py', 'xarray'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == ""


@dataclass
class Toy:
    rows: np.ndarray

    def __iter__(self):
        raise AssertionError("an object with a format of its own is not taken for batches")


def open_toy_file(file, request):
    with file.location.open() as stream:
        rows = np.frombuffer(stream.read()[4:]).reshape(-1, 4)
    return open_array(rows, request.reading, str(file.location))


def test_a_format_can_be_added_from_outside(monkeypatch):
    monkeypatch.setattr(registry, "FORMATS", list(registry.FORMATS))
    registry.register(
        Format(
            name="toy",
            suffixes=(".toy",),
            recognises_file=lambda sample: sample.start.startswith(b"TOY!"),
            open_file=open_toy_file,
            recognises_object=lambda data: isinstance(data, Toy),
            open_object=lambda data, request: open_array(data.rows, request.reading),
        )
    )
    Path("in").mkdir()
    Path("in/a.toy").write_bytes(b"TOY!" + X[:25].tobytes())
    Path("in/b").write_bytes(b"TOY!" + X[25:].tobytes())
    for data in ("in", Toy(X), [save_zarr("a.zarr", X[:25]), "in/b"]):
        assert_right(PCA(2).fit(streampca.open(data, exclude=[1])), X[:, [0, 2, 3]])

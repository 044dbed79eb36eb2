"""Every entry of an input is read exactly once, known to be no data, or refused."""

import os
import random
import shutil
import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import s3fs
import zarr
from deltalake import DeltaTable, write_deltalake

import streampca
from streampca import PCA, Moments, StreamPCAError
from streampca.data.options import Input
from streampca.data.source import WHOLE
from streampca.formats.opening import open_source
from streampca.fs.locations import Location
from streampca.fs.outputs.journal import journal_file
from tests.reference import assert_right, correlated, save_zarr

# The first column numbers the rows.
X = np.column_stack([np.arange(300.0), correlated(300, 2)])
KINDS = ("csv", "parquet", "npy", "zarr")


def frame(rows):
    return pd.DataFrame(rows, columns=list("abc"))


def write(path, rows):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet":
        frame(rows).to_parquet(path)
    elif path.suffix == ".npy":
        np.save(path, rows)
    elif path.suffix == ".zarr":
        save_zarr(path, rows)
    else:
        frame(rows).to_csv(path, index=False)
    return path


def three_days(kind="parquet"):
    return [write(f"in/day={n}/part.{kind}", rows) for n, rows in enumerate(np.split(X, 3), 1)]


def put(path, text=""):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def remove(path):
    shutil.rmtree(path) if path.is_dir() else path.unlink()


def rows_read(data):
    """Return the numbers of the rows that an input yields, in order."""
    parts = open_source(Input.of(data)).parts(WHOLE)
    return [int(row) for part in parts for block in part.read() for row in block.values[:, 0]]


def spellings():
    """The folder "in" as itself, as globs, and as the list that a shell makes of a glob."""
    return ["in", "in/*", "in/**", "in/**/*", sorted(map(str, Path("in").glob("[!.]*")))]


def hard_link(path, name):
    Path(name).parent.mkdir(exist_ok=True)
    if path.is_dir():
        shutil.copytree(path, name, copy_function=os.link)
    else:
        os.link(path, name)


def move_and_link(path):
    away = path.rename(f"away-{uuid.uuid4().hex}")
    path.symlink_to(away.absolute())


def break_link(path):
    remove(path)
    path.symlink_to("/no/such/disk")


def empty(path):
    (path / "zarr.json").unlink() if path.is_dir() else path.write_bytes(b"")


def hide(path):
    (path.parent / "_late").mkdir()
    path.rename(path.parent / "_late" / path.name)


# Each is given one data file, and leaves the rows of the folder as they were.
HARMLESS = {
    "markers": lambda path: [put(path.parent / name) for name in ("_SUCCESS", "DONE", ".keep")],
    "checksums": lambda path: [put(f"{path}.{end}", "12 34") for end in ("md5", "sha256", "crc")],
    "readme": lambda path: put(path.parent / "README.md", "1,2,3\n"),
    "notes": lambda path: put(path.parent / "notes.txt", "Taken in 2024 by the night shift.\n"),
    "sidecar": lambda path: put(path.with_suffix(".json"), '{"rows": 100}'),
    "description": lambda path: put(path.parent / "about.json", '{"rows": 100}'),
    "script": lambda path: put(path.parent / "make.py", "rows = 100\n"),
    "model": lambda path: Moments.of(X).save(path.parent / "sums.npz"),
    "draft": lambda path: write(path.parent / "_temporary/0" / path.name, X[:5]),
    "notebook copy": lambda path: write(path.parent / ".ipynb_checkpoints" / path.name, X[:5]),
    "link to the folder": lambda path: Path("in/latest").symlink_to(path.parent.name),
    "link to the file": lambda path: Path(f"in/current{path.suffix}").symlink_to(path.absolute()),
    "hard link": lambda path: hard_link(path, f"in/copy/{path.name}"),
    "file on another disk": move_and_link,
    "folder on another disk": lambda path: move_and_link(path.parent),
}
# Each loses rows, or adds something that may hold rows. With what the refusal says.
HARMFUL = {
    "broken link": (break_link, "leads nowhere"),
    "broken link to a folder": (lambda path: break_link(path.parent), "leads nowhere"),
    "link to itself": (lambda path: Path("in/self").symlink_to("self"), "leads nowhere"),
    "loop": (lambda path: (path.parent / "up").symlink_to(".."), "folder that it lies in"),
    "emptied": (empty, "0 bytes|lost its zarr.json"),
    "zipped": (lambda path: frame(X).to_csv(path.parent / "b.csv.zip"), "Unzip"),
    "text": (lambda path: write(path.parent / "b.txt", X[:5]), "b.txt: may hold rows"),
    "backup": (lambda path: write(path.parent / "b.csv.bak", X[:5]), "bak: may hold rows"),
    "json": (lambda path: frame(X).to_json(path.parent / "b.json"), "JSON"),
    "archive": (lambda path: np.savez(path.parent / "b.npz", X), "two kinds"),
    "pipe": (lambda path: os.mkfifo(path.parent / "b.csv"), "pipe"),
    "hidden": (hide, "hides it"),
}


@pytest.mark.parametrize("change", HARMLESS)
def test_what_holds_no_further_rows_changes_nothing(change):
    HARMLESS[change](three_days()[2])
    for data in spellings():
        assert rows_read(data) == list(range(300)), data


@pytest.mark.parametrize("change", HARMFUL)
def test_what_may_hold_rows_and_cannot_be_read_is_refused(change):
    harm, said = HARMFUL[change]
    harm(three_days("csv")[1])
    for data in spellings():
        with pytest.raises(StreamPCAError, match=said):
            rows_read(data)


@pytest.mark.parametrize("seed", range(40))
def test_each_row_is_read_exactly_once_or_the_input_is_refused(seed):
    chance = random.Random(seed)
    kind, count = chance.choice(KINDS), chance.randint(3, 6)
    folders = [chance.choice(["day={}", "_k={}", "p{}"]).format(n) for n in range(count)]
    paths = [
        write(f"in/{folder}/part.{kind}", rows)
        for folder, rows in zip(folders, np.array_split(X, count), strict=True)
    ]
    victim, *others = chance.sample(paths, len(paths))
    for name, path in zip(chance.sample(list(HARMLESS), len(others)), others, strict=True):
        HARMLESS[name](path)
    harmed = chance.random() < 0.5
    if harmed:
        HARMFUL[chance.choice(list(HARMFUL))][0](victim)
    for data in chance.sample(spellings(), 2):
        try:
            rows = rows_read(data)
        except StreamPCAError:
            if not harmed:
                raise
        else:
            assert sorted(rows) == list(range(300)), data


@pytest.mark.parametrize("pattern", ["in/*/*.parquet", "in/**/*.parquet", "in/day=*/part.parquet"])
def test_a_glob_goes_through_links_and_stops_at_broken_ones(pattern):
    second = three_days()[1].parent
    move_and_link(second)
    Path("in/latest").symlink_to("day=3")
    assert rows_read(pattern) == list(range(300))
    shutil.rmtree(second.resolve())
    with pytest.raises(StreamPCAError, match="day=2: .*leads nowhere"):
        rows_read(pattern)


def test_a_name_given_twice_is_refused():
    paths = three_days()
    with pytest.raises(StreamPCAError, match="named twice"):
        rows_read(["in", paths[0]])


def test_text_of_any_suffix_is_data_where_there_is_no_other():
    for suffix in (".txt", "", ".xyz", ".log"):
        for number, rows in enumerate(np.split(X, 3)):
            write(f"in{suffix}/part{number}{suffix}", rows)
        assert rows_read(f"in{suffix}/*" if suffix == ".log" else f"in{suffix}") == list(range(300))


def test_data_may_be_named_like_a_marker():
    write("new/license.csv", X[:100])
    write("done/readme.csv", X[100:200])
    write("late.tmp", X[200:])
    assert rows_read(["new", "done", "late.tmp"]) == list(range(300))


def test_a_hidden_folder_is_read_when_it_is_named():
    write("_in/part.csv", X)
    assert rows_read("_in") == rows_read("_in/*.csv") == list(range(300))


def test_empty_parts_of_spark_are_no_loss():
    write(f"in/part-00000-{uuid.uuid4()}-c000.csv", X)
    put(f"in/part-00001-{uuid.uuid4()}-c000.csv")
    for data in spellings():
        assert rows_read(data) == list(range(300))


@pytest.mark.parametrize(("version", "marker"), [(2, ".zgroup"), (3, "zarr.json")])
def test_the_arrays_of_a_group_that_lost_its_metadata_are_not_stacked(version, marker):
    group = zarr.open_group("x.zarr", mode="w", zarr_format=version)
    group["u"], group["v"] = X, X
    Path("x.zarr", marker).unlink()
    with pytest.raises(StreamPCAError, match="lost its zarr.json"):
        rows_read("x.zarr")


def test_update_knows_a_partition_by_its_real_name():
    three_days()
    Path("in/current").symlink_to("day=2")
    assert_right(streampca.update("state", "in", PCA(2)), X)
    Path("in/current").unlink()
    Path("in/current").symlink_to("day=3")
    changes = streampca.update("state", "in", PCA(2)).changes_
    assert (changes.unchanged, changes.added, changes.read) == (3, 0, 0)


def test_update_refuses_a_lost_file_but_waits_for_an_unfinished_one():
    paths = three_days("csv")
    for path in paths:
        put(path.parent / "_SUCCESS")
    put("in/day=4/part.csv")
    assert_right(streampca.update("state", "in", PCA(2)), X)
    break_link(paths[1])
    with pytest.raises(StreamPCAError, match="leads nowhere"):
        streampca.update("state", "in", PCA(2))


def delta_table():
    for shift in (2, 1, 0):
        table = frame(X + shift).assign(day=np.arange(300) // 100)
        write_deltalake("t", table, partition_by=["day"], mode="overwrite")


def test_a_delta_table_is_refused_unless_it_is_named_itself():
    delta_table()
    files = sorted(Path("t").glob("*/*.parquet"))
    Path("link").symlink_to("t/day=1")
    Path("links").mkdir()
    Path("links/a.parquet").symlink_to(files[0].absolute())
    for data in (".", "t/day=1", "t/day=*", "t/*", "t/**/*.parquet", files, "link", "links"):
        with pytest.raises(StreamPCAError, match="Delta format.*own folder"):
            rows_read(data)
    assert rows_read("t") == list(range(300))
    assert sorted(rows_read(DeltaTable("t").to_pyarrow_dataset())) == list(range(300))


@pytest.mark.parametrize(
    ("name", "log"),
    [
        ("Hudi", ".hoodie/hoodie.properties"),
        ("Iceberg", "metadata/00001-a.metadata.json"),
        ("Spark streaming", "_spark_metadata/0"),
    ],
)
def test_other_tables_with_a_log_are_refused_by_name(name, log):
    path = write("t/data/2024/part.parquet", X)
    put(f"t/{log}", "{}")
    for data in ("t", "t/data", "t/data/2024", "t/**/*.parquet", path):
        with pytest.raises(StreamPCAError, match=f"{name} format"):
            rows_read(data)


def test_a_folder_named_metadata_makes_no_table():
    write("t/data/part.parquet", X)
    put("t/metadata/about.json", "{}")
    assert rows_read("t") == rows_read("t/data") == list(range(300))


def test_the_same_holds_on_s3(options):
    three_days("csv")
    put("in/README.md", "Three days.")
    delta_table()
    store = s3fs.S3FileSystem(**options)
    store.put("in", "bucket/in", recursive=True)
    store.put("t", "bucket/t", recursive=True)

    def read(path):
        return rows_read(streampca.open(f"s3://bucket/{path}", storage_options=options))

    for path in ("in", "in/*", "in/**", "in/**/*.csv"):
        assert read(path) == list(range(300))
    for path in ("t/day=1", "t/day=*", "t/**/*.parquet"):
        with pytest.raises(StreamPCAError, match="Delta format"):
            read(path)
    for name, content, said in [
        ("b.csv", b"", "0 bytes"),
        ("b.txt", b"1,2,3\n", "may hold rows"),
        ("_late/b.csv", b"a,b,c\n1,2,3\n", "hides it"),
    ]:
        store.pipe_file(f"bucket/in/day=2/{name}", content)
        for path in ("in", "in/day=*"):
            with pytest.raises(StreamPCAError, match=said):
                read(path)
        store.rm_file(f"bucket/in/day=2/{name}")


def test_scores_that_were_not_all_copied_into_a_store_are_refused(options):
    three_days()
    PCA(2).fit("in").write_scores("in", "scores.parquet")
    store, url = s3fs.S3FileSystem(**options), "s3://bucket/scores.parquet"
    store.put("scores.parquet", url, recursive=True)
    assert len(rows_read(streampca.open(url, storage_options=options))) == 300
    # What a kill leaves: the record that publishing began, and no marker.
    store.pipe_file(journal_file(Location.of(url, options)).path, b"")
    store.rm_file(f"{url}/_SUCCESS")
    for path in (url, f"{url}/day=1", f"{url}/**/*.parquet"):
        with pytest.raises(StreamPCAError, match="has not finished writing"):
            rows_read(streampca.open(path, storage_options=options))


@pytest.mark.parametrize(
    ("kind", "other"),
    [("parquet", "a.parquet.bak"), ("npy", "a.npy~"), ("zarr", "a.zarr.old"), ("csv", "_b.csv")],
)
def test_a_copy_or_a_hidden_file_beside_the_data_is_refused(kind, other):
    write(f"in/a.{kind}", X)
    write(f"copy.{kind}", X).rename(f"in/{other}")
    for data in ("in", "in/*"):
        with pytest.raises(StreamPCAError, match=f"{other}: (may be a copy|looks like data)"):
            rows_read(data)

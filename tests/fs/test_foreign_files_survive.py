"""After any command, failed or not, every file that streampca did not write is unchanged."""

import os
import random
from collections import Counter
from pathlib import Path

import numpy as np
from click.testing import CliRunner

from streampca.cli.commands import main
from tests.fs.scores import MODEL, TABLE, save_partitions, snapshot

# Each input, with the files that it stands for.
INPUTS = {
    "events": "events/*/*",
    "linked": "raw.parquet",
    "raw.parquet": "raw.parquet",
    "bad.parquet": "bad.parquet",
}
SCORES = ["s.parquet", "s.zarr", "s.csv", "raw.parquet", "alias.parquet", "events/s.parquet"]
MODELS = ["out.npz", "alias.npz", "m.npz", "state/files/out.npz", "events/out.npz"]
COMMANDS = {
    "fit {} -k 2": MODELS,
    "fit {} -k 2 --checkpoint state": MODELS,
    "accumulate {}": MODELS,
    "update state {} -k 2": MODELS,
    "transform m.npz {}": SCORES,
    "transform m.npz {} --checkpoint state": SCORES,
    "report m.npz {}": ["page.html", "raw.parquet", "m.npz", "alias.npz"],
}
USERS_FILES = [
    *("s.parquet/notes.txt", "s.parquet/day=0/more.parquet", "s.zarr/c/notes", "s.csv", "out.npz"),
    *(".s.zarr.partial/notes", ".s.parquet.partial/lock", ".s.csv.partial/previous/notes"),
    *("state/files/notes.npz", "state/files/sub/notes", "state/lock", "state/notes", "page.html"),
]


def set_up():
    save_partitions()
    TABLE.to_parquet("raw.parquet")
    TABLE.assign(a=np.inf).to_parquet("bad.parquet")
    MODEL.save("m.npz")
    os.mkdir("linked")
    os.symlink("../raw.parquet", "linked/a.parquet")
    os.symlink("raw.parquet", "alias.parquet")
    os.symlink("m.npz", "alias.npz")


def add_a_file(rng, theirs):
    path = Path(rng.choice(USERS_FILES))
    if not path.is_dir() and not any(parent.is_file() for parent in path.parents):
        path.parent.mkdir(parents=True, exist_ok=True)
        theirs[path] = rng.randbytes(9)
        path.write_bytes(theirs[path])


def run_a_command(rng, theirs):
    """Run one, and take from `theirs` the plain file that it was told to overwrite, if it may."""
    template, data = rng.choice(list(COMMANDS)), rng.choice(list(INPUTS))
    output, overwrite = rng.choice(COMMANDS[template]), rng.random() < 0.7
    words = [*template.format(data).split(), "-o", output]
    if overwrite:
        words.append("--overwrite")
    code = CliRunner().invoke(main, words, catch_exceptions=False).exit_code
    inputs = {*Path().glob(INPUTS[data]), *(Path(word) for word in template.split())}
    named = Path(os.path.relpath(os.path.realpath(output)))
    if code == 0 and overwrite and named not in inputs:
        theirs.pop(named, None)
    return words, code


def test_files_that_streampca_did_not_write_are_unchanged(tmp_path, monkeypatch):
    codes = Counter()
    for seed in range(12):
        (tmp_path / str(seed)).mkdir()
        monkeypatch.chdir(tmp_path / str(seed))
        set_up()
        rng, theirs = random.Random(seed), snapshot()
        for _ in range(12):
            if rng.random() < 0.6:
                add_a_file(rng, theirs)
            words, code = run_a_command(rng, theirs)
            codes[code] += 1
            now = snapshot()
            assert [path for path in theirs if now.get(path) != theirs[path]] == [], (seed, words)
    assert codes.keys() == {0, 2}
    assert min(codes.values()) >= 20

"""Seeded damage to what our own parsers read. Only our own errors may come out.

The full form is `python -m tests.proof.fuzz --cases 2000`, which also prints the slowest case and
the peak of memory.
"""

import argparse
import io
import json
import logging
import os
import random
import shutil
import tempfile
import time
import traceback
import warnings
import zipfile
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
from zarr.codecs import BloscCodec, GzipCodec, ZstdCodec

import streampca
from streampca import PCA, Moments, StreamPCAError
from tests.formats.tables.scanned import WRITERS, outcome
from tests.reference import correlated, save_zarr

X = correlated(40, 4)
FRAME = pd.DataFrame(X, columns=list("abcd")).assign(
    name="Oslo", day=pd.date_range("2025-01-01", periods=40), flag=X[:, 0] > 5
)
PIECES = [
    *"\"',;\t|\n\r .-=<>!%()[]#\\/_e09\0\ufeffé",
    *["NA", "inf", "1e999", "9" * 30, "\r\n", '""', " in ", "not", "%2F", "..", "2025-13-45"],
    "__HIVE_DEFAULT_PARTITION__",
]
JSON_VALUES = [None, -1, 0, 2**62, 1.5, True, "", "x", [], [[]], [-1], ["x", 1], {}, {"a": None}]
LIMIT = "256MB"


def mutated_text(text, rng):
    for _ in range(rng.randint(1, 4)):
        start = rng.randrange(len(text) + 1)
        removed = rng.choice([0, 0, 1, 3, len(text) // 4])
        text = (
            text[:start]
            + rng.choice(PIECES) * rng.choice([0, 1, 1, 2, 40])
            + text[start + removed :]
        )
    return text


def mutated_bytes(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        # Headers and indexes lie at the ends.
        start = rng.choice([rng.randrange(len(data) + 1), rng.randrange(32), -rng.randint(1, 64)])
        new = rng.choice([rng.randbytes(1), b"\xff" * 8, b"\0" * 4, b"\xff\xff\xff\x7f"])
        data[start : start + rng.choice([len(new), len(new), 0, len(data)]) or None] = new
    return bytes(data)


def mutated_json(value, rng):
    if not (isinstance(value, dict | list) and value) or rng.random() < 0.1:
        return rng.choice(JSON_VALUES)
    value = value.copy()
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if rng.random() < 0.15:
        del value[key]
    else:
        value[key] = mutated_json(value[key], rng)
    return value


def text_layout(rng):
    sep, decimal = rng.choice([",.", ";,", "\t.", " ."])
    text = FRAME[: rng.choice([3, 40])].to_csv(sep=sep, decimal=decimal, index=rng.random() < 0.5)
    text = mutated_text(rng.choice(["", "A title\n\n"]) + text, rng)
    data = text.encode(rng.choice(["utf-8", "utf-8", "utf-16", "cp1252"]), "replace")
    Path("x.csv").write_bytes(mutated_bytes(data, rng) if rng.random() < 0.1 else data)
    pca = PCA(1, missing="mean", memory_limit=LIMIT).fit("x.csv")
    pca.write_scores("x.csv", "s.csv", overwrite=True)


def scanned_text(rng):
    """The compiled loop must also change no number and no message."""
    name = rng.choice([name for name in WRITERS if not name.endswith(".gz")])
    WRITERS[name](name)
    data = Path(name).read_bytes()
    start = rng.randrange(len(data) // 2, len(data))
    new = rng.choice([*PIECES, *"{}:+E1", "null", "true", ""]).encode()
    Path(name).write_bytes(data[:start] + new + data[start + rng.choice([0, 1, 1, 20]) :])
    found = outcome(name, scans=True)
    assert found == outcome(name, scans=False)
    if isinstance(found, str):
        raise StreamPCAError(found)


def where(rng):
    texts = ["a>=5.0", "name in Oslo,'A, B'", "day<2025-01-20T12:00+01:00", "flag==true", "name<P"]
    PCA(1).fit(streampca.open(FRAME, where=[mutated_text(rng.choice(texts), rng)]))


def hive_paths(rng):
    for folder in ("events", "state"):
        shutil.rmtree(folder, ignore_errors=True)
    for day in (1, 2, 3):
        path = f"year=2025/day={day}"
        path = mutated_text(path, rng) if rng.random() < 0.5 else path
        names = [name for name in path.replace("\0", "").split("/") if name.strip(".")]
        folder = Path("events", *(name[:60] for name in names))
        folder.mkdir(parents=True, exist_ok=True)
        FRAME[list("abcd")].add(day).to_parquet(folder.absolute() / f"{day}.parquet")
    data = streampca.open("events", where=rng.choice([None, ["day>=2"]]))
    PCA(1).fit(data).write_scores(data, "s.parquet", overwrite=True)
    streampca.update("state", data, PCA(1), window=2, window_by="day")


def stored_files(rng):
    is_model = rng.random() < 0.5
    data = streampca.open(FRAME, keep="name")
    with suppress(FileNotFoundError):
        os.remove("x.npz")
    (PCA(2).fit(data) if is_model else Moments.of(data, missing="mean")).save("x.npz")
    with zipfile.ZipFile("x.npz") as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    if rng.random() < 0.5:
        header = json.loads(np.load("x.npz")["header"].item())
        np.save(stream := io.BytesIO(), json.dumps(mutated_json(header, rng)))
        members["header.npy"] = stream.getvalue()
    else:
        name = rng.choice(list(members))
        members[name] = mutated_bytes(members[name], rng)
    with zipfile.ZipFile("x.npz", "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    if rng.random() < 0.2:
        Path("x.npz").write_bytes(mutated_bytes(Path("x.npz").read_bytes(), rng))
    pca = streampca.load("x.npz") if is_model else PCA(2).fit("x.npz")
    pca.transform(streampca.open(FRAME))


def state_manifest(rng):
    shutil.rmtree("state", ignore_errors=True)
    for day in (1, 2):
        np.save(f"day-{day}.npy", X + day)
    streampca.update("state", "day-*.npy", PCA(1))
    manifest = Path("state/manifest.json")
    manifest.write_text(json.dumps(mutated_json(json.loads(manifest.read_text()), rng)))
    streampca.update("state", "day-*.npy", PCA(2))


def zarr_chunks(rng):
    codec = rng.choice([None, ZstdCodec(), BloscCodec(), GzipCodec()])
    shards = rng.choice([None, (20, 4)])
    save_zarr("x.zarr", X, (10, 4), shards=shards, compressors=codec, overwrite=True)
    chunk = Path(f"x.zarr/c/{rng.randrange(2)}/0")
    chunk.write_bytes(mutated_bytes(chunk.read_bytes(), rng))
    PCA(1, memory_limit=LIMIT).fit("x.zarr")


TARGETS = [text_layout, scanned_text, where, hive_paths, stored_files, state_manifest, zarr_chunks]


def run(target, cases, first=0):
    """In the working directory. Return what happened how often, and the slowest case's seconds."""
    seen, slowest = Counter(), 0.0
    for seed in range(first, first + cases):
        began = time.monotonic()
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                target(random.Random(seed))
            seen["read"] += 1
        except StreamPCAError:
            seen["refused"] += 1
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            ours = [frame for frame in frames if "site-packages" not in frame.filename][-1]
            print(f"{target.__name__} {seed}: {error!r:.200} at {ours.filename}:{ours.lineno}")
            seen["failed"] += 1
        slowest = max(slowest, time.monotonic() - began)
    return seen, slowest


if __name__ == "__main__":
    import resource  # not on Windows

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="of the targets; all by default")
    parser.add_argument("--cases", type=int, default=2000, help="for each target")
    parser.add_argument("--first", type=int, default=0, help="the seed of the first case")
    arguments, failed = parser.parse_args(), 0
    logging.disable()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        for target in TARGETS:
            if target.__name__ in arguments.names or not arguments.names:
                seen, slowest = run(target, arguments.cases, arguments.first)
                print(f"{target.__name__}: {dict(seen)}; slowest {slowest:.2f} s", flush=True)
                failed += seen["failed"]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    print(f"Peak memory, imports included: {peak:.0f} MB")
    raise SystemExit(bool(failed))

"""Text files as people save and type them."""

import bz2
import gzip
import lzma
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import streampca
from streampca import PCA, Moments, StreamPCAError
from tests.reference import assert_right, correlated

X = correlated(40, 3, offset=0).round(4)
NAMES = ["größe", "b", "c"]


def text(sep=",", names=NAMES, cell=str, start=lambda row: "", end="\n"):
    rows = [start(at) + sep.join(map(cell, row)) for at, row in enumerate(X)]
    return "".join(line + end for line in ([sep.join(names)] if names else []) + rows)


def comma(value):
    return str(value).replace(".", ",")


def with_line(line, at=9, source=None):
    lines = (source or text()).splitlines()
    return "\n".join([*lines[:at], line, *lines[at:]])


NAMED = {
    "plain": text(),
    "semicolons": text(";"),
    "tabs": text("\t"),
    "pipes": text("|"),
    "aligned": text("  ", cell="{:>10}".format),
    "decimal comma": text(";", cell=comma),
    "decimal comma, tabs": text("\t", cell=comma),
    "decimal comma, aligned": text("   ", cell=comma),
    "decimal comma, quoted": text(cell=lambda value: f'"{comma(value)}"'),
    "crlf": text(end="\r\n"),
    "cr": text(end="\r"),
    "no final newline": text().strip(),
    "spaces after commas": text(", "),
    "true minus": text().replace("-", "−"),
    "title": "Measurements, spring 2024\n\n" + text(),
    "padded title": "Results;;\nYear;2024;\n;;\n" + text(";"),
    "sep line": "sep=;\n" + text(";"),
    "comments": "# made by hand\n" + with_line("# a remark"),
    "numpy header": "# " + text(" "),
    "blank rows": with_line("", 3, with_line("   ")) + "\n\n,,\n",
    "trailing separator": text(end=",\n"),
    "trailing separator on rows": text(end=",\n").replace("c,\n", "c\n"),
    "row labels": "," + text(start="{},".format),
    "R row labels": text(" ", start='"row {}" '.format),
    "quoted text": "note," + text(start=lambda row: '"a, ""b""\nc; d",'),
    "mostly quoted lines": "note," + text(start=lambda row: '"' + "two; x\n" * 9 + '",'),
    "a long cell": "note," + text(start=lambda row: "x" * (200_000 if row == 1 else 1) + ","),
    "id": "ID," + text(start="{},".format),
    "ids and dates as numbers": "id,date," + text(start="{0}.0,4535{0},".format),
    "dates": "date;" + text(";", start=lambda row: f"{row % 28 + 1:02}.05.2024;"),
}
FILES = {name: ("x.csv", content.encode()) for name, content in NAMED.items()} | {
    "bom": ("x.csv", text().encode("utf-8-sig")),
    "excel": ("X.CSV", text(";", cell=comma, end="\r\n").encode("cp1252")),
    "excel unicode": ("x.txt", text("\t", end="\r\n").encode("utf-16")),
    "gzip": ("x.csv.gz", gzip.compress(text().encode())),
    "bzip2": ("x.csv.bz2", bz2.compress(text().encode())),
    "xz": ("x.csv.xz", lzma.compress(text().encode())),
}


def fitted(content, name="x.csv", missing="error", **options):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return PCA(missing=missing).fit(streampca.open(name, **options))


@pytest.mark.parametrize("variant", FILES)
def test_variants_give_the_clean_result(variant):
    name, content = FILES[variant]
    pca = fitted(content, name)
    assert_right(pca, X)
    assert list(pca.feature_names_in_) == NAMES


@pytest.mark.parametrize(
    "content",
    [
        text(names=None),
        text(";", None, comma),
        "A title\n\n" + text(names=None),
        text(names=["0", "1", "2"]),
        "," + text(names=["0", "1", "2"], start="{},".format),
        "country," + text(names=["1990", "1995", "2000"], start=lambda row: "Peru,"),
        text(names=["4000", "3998", "3996"]),
        "country," + text(names=["2021", "2019", "2010"], start=lambda row: "Peru,"),
        "name," + text(start=lambda row: "Total Energies,"),
        text(";", ["Länge, cm", "Breite, cm", "Höhe, cm"], comma),
    ],
)
def test_no_row_is_lost_or_gained_at_the_top(content):
    assert_right(fitted(content), X)


def test_flags_overrule_what_is_found():
    content = ("9:9:9\n" + text(":", None, comma)).encode("utf-16-be")
    assert_right(fitted(content, sep=":", decimal=",", encoding="utf-16-be", skip_rows=1), X)
    assert fitted("1,2,3\n4,6,5\n9,7,1\n", header=False).n_samples_seen_ == 3
    assert fitted("1,2,3\n4,6,5\n9,7,1\n", header=True).n_samples_seen_ == 2
    assert fitted("a;b\n1.200,5;1\n3 400,5;2\n").mean_[0] == 2300.5
    assert fitted('a,b\n"1,200",1\n"3,400.5",2\n', decimal=".").mean_[0] == 2300.25


@pytest.mark.parametrize("word", ["", "NA", "n/a", "NaN", "null", "#N/A", "?", " NA "])
def test_spellings_of_a_gap(word):
    pca = fitted(with_line(f"1,{word},2"), missing="drop")
    assert_right(pca, X)
    assert pca.n_rows_dropped_ == 1


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (with_line("1,oops,2"), "x.csv, line 10: column \"b\" holds 'oops'"),
        (with_line("1,oops,2", 1), "line 2: column \"b\" holds 'oops'"),
        (with_line("cm,kg,s", 1), "line 2: .* holds 'cm'"),
        (with_line("1,,2", 20, with_line("", 4)), 'line 21: column "b" is missing'),
        (with_line("1,inf,2"), "line 10: .* infinite"),
        (with_line("1,2"), "line 10: has 2 fields where other rows have 3"),
        (with_line("1,2,3,4", 1), "line 2: has 4 fields"),
        (text()[:-12], "line 41: has 2 fields"),
        (text(cell="{} kg".format), "line 2: .* not a plain number"),
        (text(cell=lambda value: f"${-abs(float(value))}"), "line 2: .* not a plain number"),
        (text(cell=lambda value: f"$ ({abs(float(value))})"), "line 2: .* not a plain number"),
        ("n," + text(start=lambda row: "x,") + "Total,1,2,3\n", "line 42: .* totals"),
        (text(names=["a", "b", "a"]), 'more than one column named "a"'),
        ("1,2,3\n4,6,5\n9,7,1\n", "could be column names or data"),
        (text(names=["401.5", "402.9", "407.1"]), "could be column names or data"),
        ("a\tb\n1,200\t1\n3,400\t2\n", "decimals or thousands"),
        ("a;b\n1.234;2.500\n12.345;999\n", "decimals or thousands"),
        ("c,2019,2020\nA,1500,2500\nB,3500,1200\nC,400,4000\n", "could be column names"),
        ("c,2021,2019,2020\nx,1.5,2.5,4.1\ny,3.2,1.1,2.3\n", "could be column names"),
        (text(names=["101", "205", "103"]), "could be column names"),
        ("a,b\n1,2\n3,5\n4", "line 4: has 1 fields"),
        ('a,b,n\n1,2,x\n3,4,"oops\n5,1,y\n7,7,z\n', "line 3: a quote opens"),
        ('a\tn\n1\tx\n3\t"Al\n5\ty\n7\t"Heroes"\n8\tz\n', "line 3: a quote opens"),
        ('a,b,n\n1,2,x\n3,4,y\n5,1,"cut', "line 4: a quote opens"),
        ("1.1,,\n" + text(names=None), "line 1: column 1 is missing"),
        (with_line("#N/A,1"), "line 10: has 2 fields"),
        ("n,a\nx,1\ny,3\nTotal,4\nSource: ONS,\n", "line 4: .* totals"),
        ("a,b,c\n1,2,3,\n4,1,7,\n2,9,1,5\n", "the header has 3"),
        ("a,b\nx,y\nz,w\n", "no numeric column"),
        ("a,b,c\n", "no rows"),
        ("", "0 bytes"),
        ("\n\n", "no rows"),
        (bytes(range(256)) * 20, "x.csv: is not"),
    ],
)
def test_bad_text_names_the_place(content, message):
    with pytest.raises(StreamPCAError, match=message):
        fitted(content)


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        ('"","x"\n"a",NA\n"b",1.5\n"c",3.5\n"d",2.2\n', 4),
        ("bob,NA,\nal,1.5,2.5\ncy,3.5,1.2\ndi,2.2,9.1\n", 4),
        ("bob,,\nann,,\nal,1.5,2.5\ncy,3.5,1.2\ndi,2.2,9.1\n", 5),
    ],
)
def test_first_rows_with_gaps_are_not_titles(content, rows):
    assert fitted(content, missing="mean").n_samples_seen_ == rows


def test_the_first_file_settles_what_a_later_one_leaves_open():
    Path("1.dat").write_text(text(names=None))
    Path("2.dat").write_text("0,1,2\n" + text(names=None))
    assert Moments.of("*.dat").count == 81
    with pytest.raises(StreamPCAError, match="has no header"):
        fitted(text()).transform("1.dat")
    Path("1.txt").write_text("a;b\n1,5;900\n2,5;1\n")
    Path("2.txt").write_text("a;b\n2;1.200\n3;1.300\n")
    with pytest.raises(StreamPCAError, match="2.txt, line 2: .*--decimal"):
        Moments.of("*.txt")


def test_a_truncated_archive():
    with pytest.raises(StreamPCAError, match="x.csv.gz: cannot be read"):
        fitted(gzip.compress(text().encode())[:-30], "x.csv.gz")


@pytest.mark.parametrize("sep", ",;")
def test_a_first_float_after_many_integers(sep):
    rows = (
        f"a{sep}b\n"
        + f"1{sep}2\n3{sep}1\n" * 100_000
        + (f"1.5{sep}2\n" if sep == "," else "1,5;2\n")
    )
    assert fitted(rows).mean_[0] == pytest.approx(400_001.5 / 200_001, rel=1e-14)


def test_a_large_file_is_cut_between_rows_whatever_is_quoted():
    values = correlated(150_000, 3)
    notes = np.array(["plain", "1,2,3\n4,5,6,7\n" * 9, 'say "hi"\n,', "\n"])[np.arange(150_000) % 4]
    table = pd.DataFrame(values, columns=list("abc")).assign(note=notes)
    table.to_csv("x.csv", index=False)
    pca = PCA(2, memory_limit="40MB").fit("x.csv")
    assert_right(pca, values)
    assert pca.transform("x.csv").numblocks[0] > 2
    pca.write_scores(streampca.open("x.csv", keep="note"), "s.parquet")
    assert pd.read_parquet("s.parquet")["note"].tolist() == notes.tolist()
    with open("x.csv", "a") as file:
        file.write("1,oops,3,x\n")
    line = Path("x.csv").read_bytes().count(b"\n")
    with pytest.raises(StreamPCAError, match=f"line {line:,}: "):
        Moments.of("x.csv", memory_limit="40MB")


@pytest.mark.parametrize("suffix", ["csv", "csv.gz"])
def test_a_gap_is_placed_after_its_text_is_gone(suffix):
    values = correlated(120_000, 4)
    values[100_000, 1] = np.nan
    pd.DataFrame(values, columns=list("abcd")).to_csv(f"x.{suffix}", index=False)
    with pytest.raises(StreamPCAError, match='line 100,002: column "b" is missing'):
        PCA(1, memory_limit="40MB").fit(streampca.open(iter([f"x.{suffix}"] * 2), columns="b"))


def test_files_of_a_folder_may_each_have_their_own_dialect():
    Path("in").mkdir()
    Path("in/1.csv").write_text("größe,b,c\n", encoding="utf-8")
    table = pd.DataFrame(X, columns=NAMES)
    table[:20].to_csv("in/2.csv", index=False)
    table.iloc[20:, ::-1].rename(columns=str.title).to_csv("in/10.csv", sep=";", decimal=",")
    assert_right(PCA().fit("in"), X)

"""A failed read is given its true cause, and no credentials."""

import gzip
import os
import traceback

import numcodecs
import pyarrow as pa
import pytest

from streampca import StreamPCAError
from streampca.fs.failures import explain_read_errors, without_credentials
from streampca.fs.locations import Location

PACKED = gzip.compress(bytes(range(256)))


def denied():
    raise PermissionError(13, "Permission denied", "corrupt.npy")


@pytest.mark.parametrize(
    ("read", "remedy"),
    [
        (denied, "permissions"),
        (lambda: os.stat("truncated.npy"), "Check the path"),
        (lambda: numcodecs.get_codec({"id": "unheard-of"}), "Install"),
        (lambda: __import__("an_absent_codec"), "Install"),
        (lambda: pa.array([[1]]).cast(pa.float64()), "feature"),
        (lambda: len(None), "please report it"),
        (lambda: gzip.decompress(PACKED[:-20]), "damaged"),
        (lambda: gzip.decompress(PACKED[:-8] + bytes(8)), "damaged"),
    ],
)
def test_only_damage_is_called_damage(read, remedy):
    with pytest.raises(StreamPCAError, match=remedy) as caught, explain_read_errors("x"):
        read()
    assert ("damaged" in str(caught.value)) == (remedy == "damaged")


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://me:secret@host/x.csv", "https://host/x.csv"),
        ("https://secret@host/x.csv", "https://host/x.csv"),
        ("https://me:se@cret@host/x.csv", "https://host/x.csv"),
        ("s3://key:sec/ret@bucket/x.csv", "s3://bucket/x.csv"),
        ("https://host/x.csv?sig=sec/ret&se=1", "https://host/x.csv"),
        ("zip://x.csv::https://me:secret@host/a.zip", "zip://x.csv::https://host/a.zip"),
        ("http://host:8000/me@home.csv", "http://host:8000/me@home.csv"),
        ("s3://bucket/day=?/hour=1/*.csv", "s3://bucket/day=?/hour=1/*.csv"),
    ],
)
def test_credentials_are_in_no_message_or_traceback(url, shown):
    assert without_credentials(url) == shown
    with pytest.raises(StreamPCAError) as caught, explain_read_errors(url):
        raise RuntimeError(f"403, url='{url}'")
    printed = "".join(traceback.format_exception(caught.value, limit=0))
    assert shown in printed
    assert "sec" not in printed


def test_a_location_shows_no_credentials():
    location = Location.of("http://me:secret@127.0.0.1:1/x.csv?sig=secret")
    assert "secret" not in f"{location} {location!r} {location.parent}"
    assert location.name == "x.csv"

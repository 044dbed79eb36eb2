"""Changes behind a web server that sends no ETag."""

import os
from pathlib import Path

import numpy as np
import pytest

import streampca
from streampca import PCA, StreamPCAError
from streampca.fs.locations import Location
from streampca.fs.stamps import Dependency, first_changed
from tests.fs.scores import X
from tests.reference import assert_right
from tests.servers import web_server


def publish(values, second):
    Path("site/data").mkdir(parents=True, exist_ok=True)
    np.save("site/data/x.npy", values)
    os.utime("site/data/x.npy", (second, second))


@pytest.mark.parametrize("name", ["data/x.npy", "data"])
@pytest.mark.parametrize("dated", [True, False])
def test_a_rewrite_at_the_same_size_is_seen_or_known_to_be_unseen(name, dated):
    publish(X, 1e9)
    with web_server("site", dated=dated) as site:
        dependency = Dependency.on(Location.of(f"{site}/{name}"))
        assert dependency.is_verifiable == dated
        assert first_changed([dependency]) is None
        publish(X**2, 2e9)
        assert (first_changed([dependency]) is not None) == dated


def test_a_rewrite_right_after_the_stamp_is_seen():
    np.save("x.npy", X)
    with web_server(".") as site:
        dependency = Dependency.on(Location.of(f"{site}/x.npy"))
        np.save("x.npy", X**2)
        assert first_changed([dependency]) == dependency.location


@pytest.mark.parametrize("dated", [True, False])
def test_update_reads_a_rewritten_file_again(dated):
    publish(X, 1e9)
    with web_server("site", dated=dated) as site:
        assert_right(streampca.update("state", f"{site}/data/x.npy", PCA(2)), X)
        publish(X**2, 2e9)
        assert_right(streampca.update("state", f"{site}/data/x.npy", PCA(2)), X**2, any_signs=True)


def test_a_checkpoint_needs_more_than_a_size():
    publish(X, 1e9)
    with web_server("site", dated=False) as site, pytest.raises(StreamPCAError, match="no telling"):
        PCA(2, checkpoint="ckpt").fit(f"{site}/data/x.npy")


def test_ranges_from_a_server_that_ignores_them():
    publish(X, 1e9)
    whole = Path("site/data/x.npy").read_bytes()
    with web_server("site") as site:
        found = Location.of(f"{site}/data/x.npy").download(200, 300)
    assert found == whole[200:300]

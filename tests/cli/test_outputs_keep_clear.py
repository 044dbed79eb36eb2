"""report and transform never write over the model, or over any file behind their input."""

import os
from pathlib import Path

import h5py
import numpy as np
import pytest

from tests.reference import correlated

X = correlated(60, 3)


@pytest.mark.parametrize(("command", "suffix"), [("report", ".html"), ("transform", ".npy")])
@pytest.mark.parametrize("victim", ["virtual source", "linked input", "model", "link to the model"])
def test_a_file_that_is_needed_is_not_replaced(cli, command, suffix, victim):
    np.save("x.npy", X)
    cli("fit", "x.npy", "-o", "m.npz")
    model, data, output = "m.npz", "x.npy", "precious" + suffix
    if victim == "virtual source":
        with h5py.File(output, "w") as file:
            layout = h5py.VirtualLayout(X.shape, X.dtype)
            layout[:] = h5py.VirtualSource(file.create_dataset("x", data=X))
        data = "virtual.h5"
        with h5py.File(data, "w") as file:
            file.create_virtual_dataset("x", layout)
    elif victim == "linked input":
        os.rename(data, output)
        os.symlink(output, data)
    elif victim == "model":
        os.rename(model, output)
        model = output
    else:
        os.symlink(model, output)
    before = Path(output).read_bytes()
    assert "overlaps" in cli(command, model, data, "-o", output, "--overwrite", code=2).stderr
    assert Path(output).read_bytes() == before

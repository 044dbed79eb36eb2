"""The measured peak memory of a command, in a process of its own."""

import subprocess
import sys
from tempfile import TemporaryDirectory

import pytest

# The limit leaves out libraries, so a first command on a small input loads them. That is too small
# for LLVM, of which 40 MB become resident when it loads a loop and 20 MB more when it compiles one.
# So a loop is compiled beforehand, and none is taken from earlier runs.
_SCRIPT = """
import re, shlex, sys
from pathlib import Path
import numpy as np
from streampca.cli.commands import main
from streampca.core.compiled import machine
from streampca.core.kernels.accumulator import Accumulator

def kilobytes(name):
    return int(re.search(name + r":\\s+(\\d+)", Path("/proc/self/status").read_text())[1])

warm_up, command, empty_folder = sys.argv[1:]
machine._KEPT_IN = Path(empty_folder)
Accumulator(8, compiled=True).add(np.random.default_rng(0).random((1024, 8)))
main(shlex.split(warm_up), standalone_mode=False)
Path("/proc/self/clear_refs").write_text("5")
before = kilobytes("VmRSS")
main(shlex.split(command), standalone_mode=False)
print(1024 * (kilobytes("VmHWM") - before))
"""


def peak_bytes(command, *, warm_up):
    """Run both streampca commands, and return how far the second one raised resident memory."""
    if sys.platform != "linux":
        pytest.skip("the peak is read from /proc")
    with TemporaryDirectory() as empty_folder:
        words = [sys.executable, "-c", _SCRIPT, warm_up, command, empty_folder]
        done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return int(done.stdout.split()[-1])

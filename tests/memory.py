"""The measured peak memory of a command, in a process of its own."""

import subprocess
import sys

import pytest

# The same libraries are loaded, and the same loops compiled, by a first command on a small input.
_SCRIPT = """
import re, shlex, sys
from pathlib import Path
from streampca.cli.commands import main

def kilobytes(name):
    return int(re.search(name + r":\\s+(\\d+)", Path("/proc/self/status").read_text())[1])

warm_up, command = sys.argv[1:]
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
    words = [sys.executable, "-c", _SCRIPT, warm_up, command]
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return int(done.stdout.split()[-1])

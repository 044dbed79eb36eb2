"""A slice of each long run."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.proof import differential, fuzz


def test_fits_of_every_kind_keep_the_promise():
    seen, _ = differential.run(cases=100)
    assert seen["right"] >= 90 and not seen["failed"]


@pytest.mark.parametrize("target", fuzz.TARGETS)
def test_damage_gives_only_our_own_errors(target):
    seen, _ = fuzz.run(target, cases=25)
    assert seen["refused"] and not seen["failed"]


@pytest.mark.parametrize("seed", [1092, 1236, 1290])
def test_stored_numbers_and_letters_that_cannot_be_are_refused(seed):
    assert fuzz.run(fuzz.stored_files, cases=1, first=seed)[0] == {"refused": 1}


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork and POSIX signals")
def test_a_rerun_after_a_kill_gives_the_uninterrupted_result():
    words = ["-m", "tests.proof.kills", "--kills=10", "--store-share=0", "--cluster-share=0"]
    root = Path(__file__).parents[2]
    done = subprocess.run([sys.executable, *words], cwd=root, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "'disk': 10" in done.stdout

"""The PCA tests of the installed scikit-learn, with only the import changed."""

import os
import re
import subprocess
import sys
from pathlib import Path


def test_all_pass_but_the_deliberate_differences():
    words = ["-q", "-p", "tests.peers.in_place_of_scikit_learn", "-p", "no:cacheprovider"]
    command = [sys.executable, "-m", "pytest", *words, "--pyargs"]
    done = subprocess.run(
        [*command, "sklearn.decomposition.tests.test_pca"],
        env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert int(re.search(r"(\d+) passed", done.stdout)[1]) > 300

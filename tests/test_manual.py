"""The code in the README and the docs, and every example."""

import os
import pkgutil
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import streampca
from tests import manual
from tests.manual import PAGES, ROOT
from tests.reference import assert_right, correlated

EXAMPLES = {
    "larger_than_memory.py --rows 50000": r"pc10 .*\n(.|\n)*Wrote 50,000 rows",
    "on_a_cluster.py": r"Variances: \[(1\.0|0\.99)",
}


@pytest.mark.parametrize("page", PAGES, ids=manual.name_of)
def test_a_page_shows_what_its_code_prints(page):
    manual.check(page, with_peers=False)


@pytest.mark.parametrize(
    ("printed", "same"),
    [
        ("pc1   0.88  13.478267  7 rows", True),
        ("pc1 0.89 13.478286 7 rows", True),
        ("pc1 0.90 13.478266 7 rows", False),
        ("pc1 0.88 13.479266 7 rows", False),
        ("pc1 0.88 13.478266 8 rows", False),
        ("pc1 0.88 13.478266", False),
    ],
)
def test_printed_lines_may_differ_only_by_rounding(printed, same):
    assert manual.says_the_same("pc1 0.88 13.478266 7 rows", printed) == same


@pytest.mark.parametrize("page", PAGES, ids=manual.name_of)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https:)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("example", EXAMPLES)
def test_example(example):
    script, *words = example.split()
    command = [sys.executable, ROOT / "examples" / script, *words]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert re.search(EXAMPLES[example], printed), printed


@pytest.mark.skipif(not shutil.which("bash"), reason="bash is not on PATH")
def test_the_job_array_example():
    X, script = correlated(), ROOT / "examples/job_array.sh"
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    os.mkdir("data")
    for number, piece in enumerate(np.split(X, 2)):
        np.save(f"data/part-{number}.npy", piece)
        subprocess.run(["bash", script], env=env | {"SLURM_ARRAY_TASK_ID": str(number)}, check=True)
    subprocess.run(["bash", script], env=env | {"SLURM_ARRAY_TASK_ID": ""}, check=True)
    assert_right(streampca.load("model.npz"), X)


def test_every_dotted_name_in_the_architecture_exists():
    packages = "|".join(module.name for module in pkgutil.iter_modules(streampca.__path__))
    page = (ROOT / "docs/architecture.md").read_text("utf-8")
    names = re.findall(rf"`((?:{packages})\.[\w.]+)`", page)
    assert len(names) > 30
    for name in names:
        pkgutil.resolve_name(f"streampca.{name}")

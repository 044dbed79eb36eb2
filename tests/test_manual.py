"""The code in the README and the docs, and every example."""

import os
import pkgutil
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import streampca
from tests.reference import assert_right, correlated, save_zarr

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCKS = {
    f"{page.stem}-{number}": code
    for page in PAGES
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S))
}
EXAMPLES = {
    "larger_than_memory.py --rows 50000": r"pc10 .*\n(.|\n)*Wrote 50,000 rows",
    "vector_search.py": r"128  0\.[89]",
    "single_cell.py": r"\(6000, 50\) scores",
    "eofs.py": r"land cells left out",
    "thirty_nights.py": r"\n   12 +1 +1 +0 .*-\n(.*-\n){11}   24 .*sensor5 moved",
    "on_a_cluster.py": r"Variances: \[(1\.0|0\.99)",
}


@pytest.mark.parametrize("name", BLOCKS)
def test_python_in_the_manual(name):
    exec(BLOCKS[name], {})
    assert "streampca" in BLOCKS[name]


@pytest.mark.parametrize("page", ["README.md", "docs/scheduling.md"])
def test_commands_in_the_manual(page, cli):
    X = correlated(400, 20)
    save_zarr("vectors.zarr", X)
    table = pd.DataFrame(X).add_prefix("x").assign(user_id=range(400), date="2025-01-24")
    table.assign(day=table["date"]).to_parquet("events", partition_cols="day")
    commands = re.findall(r"^    streampca ([^|\n]*)", (ROOT / page).read_text("utf-8"), re.M)
    for command in commands:
        cli(*shlex.split(command))
    assert len(commands) >= 2


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("example", EXAMPLES)
def test_example(example):
    script, *words = example.split()
    command = [sys.executable, ROOT / "examples" / script, *words]
    env = os.environ | {"MPLBACKEND": "agg"}
    printed = subprocess.run(command, env=env, capture_output=True, text=True, check=True).stdout
    assert re.search(EXAMPLES[example], printed), printed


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

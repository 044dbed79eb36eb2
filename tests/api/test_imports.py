"""Importing streampca changes nothing for the rest of the program."""

import ast
import pkgutil
import subprocess
import sys
from pathlib import Path

import streampca

# Other libraries are imported first, because what they change is not ours to prevent.
SCRIPT = """
import copy, csv, importlib, logging, os, signal, sys, threading, warnings
import dask, numpy

def state():
    loggers = [logging.getLogger(), logging.getLogger("streampca")]
    return {
        "environment": dict(os.environ),
        "logging": [(log.level, log.propagate, list(log.handlers)) for log in loggers],
        "warnings": (list(warnings.filters), warnings.showwarning),
        "csv": (csv.field_size_limit(), csv.list_dialects()),
        "dask": copy.deepcopy(dask.config.config),
        "numpy": numpy.geterr(),
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        "threads": threading.active_count(),
    }

libraries, modules = (names.split() for names in sys.argv[1:])
for name in libraries:
    importlib.import_module(name)
before = state()
for name in modules:
    importlib.import_module(name)
    changed = [what for what, value in state().items() if value != before[what]]
    assert not changed, f"importing {name} changes {changed}"
"""


def libraries_imported_by(path):
    for statement in ast.parse(path.read_text(encoding="utf-8")).body:
        if isinstance(statement, ast.Import):
            yield from (alias.name for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom):
            yield statement.module


def test_no_module_changes_global_state():
    modules = [found.name for found in pkgutil.walk_packages(streampca.__path__, "streampca.")]
    files = Path(streampca.__file__).parent.rglob("*.py")
    imported = {name for path in files for name in libraries_imported_by(path)}
    libraries = sorted(name for name in imported if not name.startswith("streampca"))
    assert "streampca.api.estimator" in modules
    words = [sys.executable, "-c", SCRIPT, " ".join(libraries), " ".join(["streampca", *modules])]
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr

"""Runs a page of the manual from top to bottom, in the current folder.

A `python` block is executed, and what it prints must stand in the `text` block that follows it.
A `console` block holds commands after "$ ", each followed by what it prints. Others are not run.

To write the present output and pictures into some pages:

    python -m tests.manual docs/guides/*.md
"""

import contextlib
import io
import math
import os
import re
import shlex
import shutil
import sys
import tempfile
import warnings
from decimal import Decimal
from pathlib import Path

import matplotlib
from click.testing import CliRunner
from matplotlib import pyplot
from PIL import Image

from streampca.cli.commands import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]

BLOCK = re.compile(
    r"^```(?P<language>python|console)\n(?P<code>.*?)^```\n(?:\n```text\n.*?^```\n)?", re.S | re.M
)
IMPORTS_A_PEER = re.compile(r"^import (faiss|mlflow|onnx|scanpy|torch)\b", re.M)
# The three things that the pages ask of a shell.
COMMAND = re.compile(
    r"(?P<words>.*?)(?: \| head -n (?P<lines>\d+)| \| grep (?P<word>\w+)"
    r'|(?P<may_fail> \|\| echo "exit code \$\?"))?'
)
PICTURE = re.compile(r"!\[[^]]*\]\(([^)]+)\)")
FRACTION = re.compile(r"(-?\d+\.\d+(?:e[-+]\d+)?)")
# Two machines may each be off by the promised 1e-6, and the commands print more digits than that.
RELATIVE_TOLERANCE = 2e-6
PICTURE_COLOURS = 256  # a third of the bytes, and no difference to the eye


def name_of(page):
    """Return a page's path in the repository."""
    return page.relative_to(ROOT).as_posix()


def run(text, *, with_peers):
    """Run the blocks of a page, and return the page with what they printed this time."""
    variables = {}

    def run_block(block):
        code = block["code"]
        if block["language"] == "console":
            commands = re.findall(r"^\$ (.*)", code, re.M)
            session = "".join(f"$ {command}\n{_printed_by(command)}" for command in commands)
            return f"```console\n{session}```\n"
        if IMPORTS_A_PEER.search(code) and not with_peers:
            return block[0]
        with contextlib.redirect_stdout(io.StringIO()) as stdout:
            exec(code, variables)
        output = f"\n```text\n{stdout.getvalue()}```\n" if stdout.getvalue() else ""
        return f"```python\n{code}```\n{output}"

    matplotlib.use("agg")
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"  # no page may reach the network
    try:
        with warnings.catch_warnings():  # as outside pytest, which turns these on
            warnings.simplefilter("ignore", DeprecationWarning)
            warnings.simplefilter("ignore", PendingDeprecationWarning)
            return BLOCK.sub(run_block, text)
    finally:
        pyplot.close("all")


def check(page, *, with_peers):
    """Assert that a page shows what its code prints, and the pictures that its code saves."""
    shown = page.read_text("utf-8")
    printed = run(shown, with_peers=with_peers)
    advice = f"If the change is meant, run: python -m tests.manual {name_of(page)}"
    for old, new in zip(shown.splitlines(), printed.splitlines(), strict=False):
        assert says_the_same(old, new), f"The page shows\n{old}\nin place of\n{new}\n{advice}"
    assert shown.count("\n") == printed.count("\n"), advice
    assert {path.name for path in Path().glob("*.png")} <= set(PICTURE.findall(shown))


def says_the_same(shown, printed):
    """Tell whether two lines differ only in their spaces and in how fractions are rounded."""
    old, new = (FRACTION.split(" ".join(line.split())) for line in (shown, printed))
    return old[::2] == new[::2] and all(map(_agree, old[1::2], new[1::2]))


def _agree(shown, printed):
    """Tell whether two printed numbers may be the same one, rounded up and down."""
    last_digit = 10.0 ** Decimal(shown).as_tuple().exponent
    difference = float(abs(Decimal(shown) - Decimal(printed)))
    return difference <= last_digit or math.isclose(
        float(shown), float(printed), rel_tol=RELATIVE_TOLERANCE
    )


def _printed_by(line):
    """Run a command line, and return what a terminal would show."""
    command = COMMAND.fullmatch(line)
    program, *arguments = shlex.split(command["words"])
    if program == "cp":
        shutil.copy(*arguments)
        return ""
    assert program == "streampca", line
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    if command["may_fail"] and result.exit_code:
        return f"{result.output}exit code {result.exit_code}\n"
    assert result.exit_code == 0, f"{line}\n{result.output}"
    lines = result.stdout.splitlines(keepends=True)
    if command["lines"]:
        return result.stderr + "".join(lines[: int(command["lines"])])
    if command["word"]:
        return result.stderr + "".join(each for each in lines if command["word"] in each)
    return result.output


def rewrite(page):
    """Run a page in an empty folder, and write its output and its pictures into the manual."""
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        page.write_text(run(page.read_text("utf-8"), with_peers=True), "utf-8")
        for picture in Path().glob("*.png"):
            with Image.open(picture) as image:
                small = image.convert("RGB").quantize(PICTURE_COLOURS)
            small.save(page.parent / picture.name, optimize=True)


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        rewrite(Path(argument).resolve())

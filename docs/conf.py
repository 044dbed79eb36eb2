"""The settings of Sphinx, which `make docs` runs."""

import re
from pathlib import Path

import streampca

project = "streampca"
release = streampca.__version__

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx_click"]
html_theme = "furo"
html_title = f"streampca {release}"
html_show_copyright = False
smartquotes = False  # they would turn the two hyphens of a flag into a dash
myst_heading_anchors = 3  # so that links to sections are spelled as on GitHub

default_role = "code"  # the docstrings put code in single backticks
autodoc_typehints = "none"  # the docstrings give the types in words
# Several names may share one description.
napoleon_use_param = False
napoleon_custom_sections = [("Attributes", "params_style")]
napoleon_use_rtype = False

ROOT = Path(__file__).parent.parent
# Pages of the site that begin with a file at the top of the repository.
TOP_FILES = {"index": "README.md", "changelog": "CHANGELOG.md"}
PAGES_OF_TOP_FILES = {name: f"{page}.md" for page, name in TOP_FILES.items()}
RELATIVE_LINK = re.compile(r"(?<=\]\()[\w./-]+(?=[#)])")


def as_seen_from_docs(link):
    """Turn the target of a link in a top file into one that works from this folder."""
    target = link[0]
    if target.startswith("docs/"):
        return target.removeprefix("docs/")
    return PAGES_OF_TOP_FILES.get(target, f"../{target}")


def include_top_file(app, page, source):
    """Put the README before the front page's table of contents, and the changelog in its page."""
    if page in TOP_FILES:
        text = (ROOT / TOP_FILES[page]).read_text("utf-8")
        source[0] = f"{RELATIVE_LINK.sub(as_seen_from_docs, text)}\n{source[0]}"


def show_example(app, context, lines):
    """Set a command's epilog, which is an example, as code."""
    if example := context.command.epilog:
        lines[:] = [".. rubric:: Example", "", ".. code-block:: sh", "", f"   {example}", ""]


def skip_fitted_attributes(app, what, name, member, skip, options):
    """Leave out attributes such as `components_`, which the docstring of their class lists."""
    return True if name.endswith("_") else None


def setup(app):
    """Register the functions above with Sphinx."""
    app.connect("source-read", include_top_file)
    app.connect("sphinx-click-process-epilog", show_example)
    app.connect("autodoc-skip-member", skip_fitted_attributes)

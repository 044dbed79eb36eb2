"""The layout of --help: a command's options under headings, and then an example."""

from collections import defaultdict
from typing import Any

import click


class Option(click.Option):
    """An option that is listed under a heading."""

    def __init__(self, *args: Any, heading: str, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.heading = heading


class Command(click.Command):
    """A command whose epilog is an example, which is printed unwrapped so that it can be copied."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """List the options under their headings, in the order of each heading's first option."""
        sections = defaultdict(list)
        for option in self.get_params(ctx):
            if isinstance(option, click.Option) and (record := option.get_help_record(ctx)):
                sections[option.heading if isinstance(option, Option) else "Help"].append(record)
        for heading, records in sections.items():
            with formatter.section(heading):
                formatter.write_dl(records)

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Print the example."""
        with formatter.section("Example"):
            formatter.write(f"  {self.epilog}\n")

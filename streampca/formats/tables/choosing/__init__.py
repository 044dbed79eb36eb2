"""From a table's Header and what the user asks for to the Selection of its columns."""

from streampca.formats.tables.choosing.choice import select

__all__ = ["select"]

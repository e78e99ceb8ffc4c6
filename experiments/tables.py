"""Markdown tables of scores."""

from collections.abc import Mapping, Sequence
from typing import Any


def markdown(columns: Mapping[str, tuple[str, int]], rows: Mapping[str, Mapping[str, Any]]) -> str:
    """`columns` gives each key its title and its number of decimals. A score that a row lacks stays blank."""

    def line(cells: Sequence[str]) -> str:
        return f"| {' | '.join(cells)} |\n"

    def cells(row: Mapping[str, Any]) -> list[str]:
        return [f"{row[key]:.{digits}f}" if key in row else "" for key, (_, digits) in columns.items()]

    head = line(["", *(title for title, _ in columns.values())]) + "|---" * (len(columns) + 1) + "|\n"
    return head + "".join(line([label, *cells(row)]) for label, row in rows.items())

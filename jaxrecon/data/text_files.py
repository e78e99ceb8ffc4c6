"""Lists, tables of numbers and JSON."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from jaxrecon.errors import InputError


def read_text(path: Path) -> str:
    """UTF-8, with or without a byte-order mark."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"Cannot read {path}: it is not UTF-8 text. Save it as UTF-8.") from error


def read_lines(path: Path) -> list[str]:
    """Stripped, and without the blank ones."""
    return [line.strip() for line in read_text(path).splitlines() if line.strip()]


def read_numbers(path: Path, *columns: int) -> np.ndarray:
    """A table of finite numbers, with one of the given numbers of columns."""
    lines = read_lines(path)
    try:
        numbers = np.loadtxt(lines, ndmin=2) if lines else np.zeros((0, columns[0]))
    except ValueError as error:
        raise InputError(f"Cannot read {path}: {error}") from error
    if numbers.shape[1] not in columns or not np.isfinite(numbers).all():
        raise InputError(f"Each line of {path} must hold {' or '.join(map(str, columns))} finite numbers.")
    return numbers


def read_json[Parsed](path: Path, expected: str, parse: Callable[[Any], Parsed]) -> Parsed:
    """What `parse` makes of the file. If it cannot, the message says what was `expected`."""
    text = read_text(path)
    try:
        return parse(json.loads(text))
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"Cannot read {path} ({type(error).__name__}: {error}). Expected {expected}.") from error

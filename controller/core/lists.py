"""Lists of numbers, in the forms that compiled code is fast at.

Python's `sum`, and any `Sequence`, box each number. And mypyc takes a `sum` with no start of 0.0 for an integer.
"""

from typing import Any


def total(amounts: list[float]) -> float:
    result = 0.0
    for amount in amounts:
        result += amount
    return result


def count(blocks: list[int]) -> int:
    result = 0
    for each in blocks:
        result += each
    return result


def as_list(values: Any) -> list[Any]:
    """The same object if it is a list."""
    return values if isinstance(values, list) else list(values)

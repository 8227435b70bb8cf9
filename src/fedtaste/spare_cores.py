"""Lets one of a simulation's nodes use the cores that the others leave idle.

More torch threads would do that too, but may sum in another order, and so change a run's result.
"""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


class _Lent(threading.local):
    pool: Executor | None = None


_lent = _Lent()


def lend(pool: Executor) -> None:
    """Have `spread`, when called in this thread, work in that pool."""
    _lent.pool = pool


def spread(work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """As ``map``."""
    return _lent.pool.map(work, items) if _lent.pool else map(work, items)

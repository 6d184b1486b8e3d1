"""Spreads a probe's work over all cores."""

import multiprocessing
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

_SHARES_PER_CORE = 8  # A core that finishes early takes another share.


def on_all_cores(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Return the function's result for each item, in order.

    This uses processes. With many small files, threads would mostly wait for Python's lock.
    """
    cores = min(len(os.sched_getaffinity(0)), len(items))
    if cores < 2:
        return _each(function, items)
    # Large files lie next to one another, so each share takes every nth item.
    count = min(cores * _SHARES_PER_CORE, len(items))
    shares = (items[first::count] for first in range(count))
    with ProcessPoolExecutor(cores, multiprocessing.get_context("fork")) as pool:
        results = list(pool.map(partial(_each, function), shares))
    return [results[index % count][index // count] for index in range(len(items))]


def _each(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    return [function(item) for item in items]

"""A probe's work is spread over processes."""

import os

import pytest

from gates.lib.cores import on_all_cores


def with_process(item):
    return item, os.getpid()


@pytest.mark.parametrize("count", [2, 31, 32, 33, 1000])
def test_every_item_is_done_by_another_process_and_keeps_its_place(monkeypatch, count):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(4))
    items, processes = zip(*on_all_cores(with_process, range(count)), strict=True)
    assert items == tuple(range(count)) and os.getpid() not in processes


def test_a_process_that_dies_is_an_error(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(4))
    with pytest.raises(RuntimeError, match="terminated abruptly"):
        on_all_cores(os._exit, [1, 1])

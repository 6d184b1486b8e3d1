"""Typed records, and the check of stored files."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from imgbuild.core import events
from imgbuild.core.errors import Damaged
from imgbuild.store import records, store
from imgbuild.store.garbage import temporary_files
from imgbuild.store.records import Durable, Memo
from imgbuild.store.store import Store

COUNTS = Durable("test-counts", int)
SIZES = Memo("test-sizes", tuple[int, str])


def test_a_kind_is_declared_once():
    with pytest.raises(AssertionError, match="declared twice"):
        Durable("test-counts", str)


def test_a_memo_comes_back_with_its_type_and_with_a_name_that_is_not_utf8():
    value = (1, os.fsdecode(b"caf\xe9"))
    Store().remember(SIZES, "key", value)
    assert Store().recall(SIZES, "key") == value


@pytest.mark.filterwarnings("ignore:Pydantic serializer")
def test_a_value_of_another_type_counts_as_damaged():
    Store().remember(COUNTS, "key", ["many"])
    seen = []
    with events.listening(seen.append):
        assert Store().recall(COUNTS, "key") is None
    assert "is damaged" in seen[0].subject


def test_another_version_of_the_program_finds_durable_records_and_no_memos(monkeypatch):
    Store().remember(COUNTS, "key", 1)
    Store().remember(SIZES, "key", (1, "a"))
    monkeypatch.setattr(records, "program_digest", lambda: "other")
    assert (Store().recall(COUNTS, "key"), Store().recall(SIZES, "key")) == (1, None)


def test_gc_takes_memos_and_leaves_durable_records_and_the_users_files():
    kept = Store()
    kept.remember(COUNTS, "key", 1)
    kept.remember(SIZES, "key", (1, "a"))
    (kept.root / "memo/mine").mkdir()
    (kept.root / "memo/mine/notes.txt").touch()
    assert temporary_files(kept) == [kept.root / "memo/test-sizes"]


def test_no_update_is_lost():
    kept = Store()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: kept.update(COUNTS, "key", lambda n: (n or 0) + 1), range(40)))
    assert kept.recall(COUNTS, "key") == 40


def test_a_file_is_hashed_again_once_it_was_written_whatever_its_time(tmp_path, monkeypatch):
    kept = Store()
    (tmp_path / "file").write_text("right")
    path = kept.path(kept.admit(tmp_path / "file"))
    kept.verify([path.name])
    with monkeypatch.context() as unhashed:
        unhashed.setattr(store, "hash_file", None)
        kept.verify([path.name])
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:  # The kernel's clock moves in steps.
        path.write_text("wrong")
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(Damaged):
        kept.verify([path.name])
    assert not path.exists()

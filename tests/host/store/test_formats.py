"""What this release writes must open in every later one. Never change the files in frozen/."""

import json
import shutil

import pytest

from imgbuild.engine.client import Engine
from imgbuild.image.history import History
from imgbuild.image.journal import Journal
from imgbuild.image.receipt import Receipt
from imgbuild.image.results import Results
from imgbuild.recipe.lock_reader import parse_lock
from imgbuild.store.store import Store
from support.workspace import PROJECT

FROZEN = PROJECT / "tests/frozen/1"


def test_a_lock_of_format_1_opens_whole():
    for path in FROZEN.glob("*.lock.json"):
        assert parse_lock(path.read_bytes(), path.name).text() == path.read_text()
    assert len([*FROZEN.glob("*.lock.json")]) == 2


def test_a_receipt_of_format_1_opens_whole():
    text = (FROZEN / "receipt.json").read_text()
    assert Receipt.model_validate_json(text).model_dump(
        mode="json", exclude_unset=True
    ) == json.loads(text)


@pytest.mark.parametrize("kind", [Results, History])
def test_a_record_of_format_1_opens_whole(kind):
    saved = json.loads((FROZEN / f"{kind.KIND}.json").read_text())
    record = kind.model_validate(saved)
    assert record.joined(record).plain() == saved


def test_a_release_from_a_bundle_of_format_1_is_still_up_to_date(ws):
    ws.run("bundle", "--load", FROZEN / "bundle.tar")
    ws.run("check", "r1", "--offline", "--locked")
    assert ws.checkout()["app/model.py"] == "x = 2\n"


def test_a_store_of_format_1_serves_its_release(ws, tmp_path):
    shutil.unpack_archive(FROZEN / "store.tar.gz", tmp_path)
    ws.run("fetch", "r1", "--locked")
    assert ws.checkout()["app/model.py"] == "x = 2\n"


def test_a_store_of_format_1_remembers_its_tags(ws, tmp_path):
    shutil.unpack_archive(FROZEN / "store.tar.gz", tmp_path)
    state = Journal(Store(), Engine()).history("localhost/test:r1").state()
    assert (len(state.images), list(state.nodes)) == (2, ["spark-2"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"format": 2, "new": {}}', "has lock format 2, and this imgbuild reads up to 1"),
        ('{\n<<<<<<< HEAD\n"format": 1}', "r1.lock.json:2: not valid JSON"),
        ("[" * 100_000, "is not a valid lock file"),
    ],
    ids=["newer", "conflict", "nested"],
)
def test_a_lock_that_cannot_be_read_is_never_overwritten(ws, content, message):
    ws.release()
    ws.write("versions/r1.lock.json", content)
    assert message in ws.run("lock", "r1", code=2).err
    assert ws.read("versions/r1.lock.json") == content


def test_a_store_of_a_newer_format_is_refused_by_name(ws):
    ws.release()
    ws.write("../store/format", "2\n")
    assert "has format 2, and this imgbuild reads 1" in ws.run("lock", "r1", code=2).err

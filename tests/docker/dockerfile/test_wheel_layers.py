"""The third-party wheels are split into layers that a registry takes, and that seldom change."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from imgbuild.dockerfile import wheel_layers
from imgbuild.dockerfile.wheel_layers import LARGEST_SHARED_LAYER, OWN_LAYER_FROM, group_wheels

MIB = 1 << 20
NAMES = st.text("abcdef", min_size=1, max_size=4)
SIZES = st.integers(0, 200).map(MIB.__mul__) | st.just(3000 * MIB)
WHEELS = st.dictionaries(NAMES, SIZES, min_size=30, max_size=100)


@given(WHEELS)
def test_each_wheel_is_in_exactly_one_layer(sizes):
    groups = group_wheels(sizes)
    assert sorted(name for group in groups for name in group) == sorted(sizes)
    assert groups == group_wheels(dict(reversed(sizes.items())))


@given(WHEELS)
def test_no_shared_layer_is_large(sizes):
    groups = group_wheels(sizes)
    for group in (group for group in groups if len(group) > 1):
        assert sum(map(sizes.get, group)) <= LARGEST_SHARED_LAYER
        assert max(map(sizes.get, group)) < OWN_LAYER_FROM


@given(WHEELS, SIZES)
def test_a_new_wheel_changes_at_most_one_layer_that_was_there(sizes, size):
    assert len(set(group_wheels(sizes)) - set(group_wheels(sizes | {"new": size}))) <= 1


@pytest.mark.parametrize("overlay", [False, True], ids=["venv", "overlay"])
def test_wheel_layers_outlast_an_update_of_another_wheel(ws, docker, index, monkeypatch, overlay):
    shared = {"space/shared.txt": "the same in both"}
    large = {"big/__init__.py": "x = 1\n", "big/data, raw": bytes(500_000), "space/big.py": ""}
    script = {"big_wheel-1.0.data/scripts/tool": "#!python\n"}
    index.wheel("big-wheel", "1.0", large | script | shared)
    for version in ("1.0", "2.0"):
        index.wheel("small", version, {"space/small.py": version} | shared)

    def build(version):
        python = {"version": "3.11", "packages": ["big-wheel", f"small=={version}"]}
        ws.release(python=python, **({"overlay": {}} if overlay else {}))
        ws.build()
        folders = "/usr/local/bin /usr/local/lib" if overlay else "/opt"
        listing = f"find {folders} -printf '%p %y %m %u %l\\n' -type f -exec md5sum {{}} +"
        return docker.layers(ws.tag), sorted(docker.shell(ws.tag, listing).splitlines())

    whole, files = build("1.0")
    monkeypatch.setattr(wheel_layers, "OWN_LAYER_FROM", 500_000)
    split, same_files = build("1.0")
    assert len(split) == len(whole) + 1 and same_files == files
    history = docker("history", "--human=false", "--format={{.Size}} {{.CreatedBy}}", ws.tag)
    assert [int(row.split()[0]) > 500_000 for row in history.splitlines() if "/layers/" in row] == [
        True
    ]
    updated, _ = build("2.0")
    assert [old == new for old, new in zip(split, updated, strict=True)][-3:] == [
        True,
        False,
        False,
    ]

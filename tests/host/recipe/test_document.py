import resource

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from imgbuild.core.errors import BadInput
from imgbuild.recipe import document, rewrite

words = st.text(st.characters(codec="utf-8"), max_size=12)
keys = words.filter(lambda key: key != "<<")
values = st.recursive(
    words,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3),
    max_leaves=10,
)


@given(st.dictionaries(keys, values, max_size=4), st.sampled_from([True, False, None]))
def test_what_yaml_writes_is_read_back_as_the_same_text(data, flow):
    assert document.parse(yaml.safe_dump(data, default_flow_style=flow), "f").plain() == data


@given(st.text(alphabet="ab:-[]{},&*!|>'\"#?<% \t\n\0", max_size=40))
def test_any_text_is_read_or_refused_with_its_line(text):
    try:
        root = document.parse(text, "f")
    except BadInput as error:
        assert error.message.startswith("f:")  # noqa: PT017
    else:
        assert isinstance(root.plain(), dict)


@given(
    st.lists(st.sampled_from("abc"), min_size=2, max_size=2),
    st.booleans(),
    words.filter(str.isprintable),
)
def test_a_rewrite_changes_only_one_value(path, flow, value):
    data = {"a": {"a": "1", "b": "2"}, "b": {"c": "3"}}
    text = "# head\n" + yaml.safe_dump(data, default_flow_style=flow).replace("\n", " # note\n")
    changed = rewrite.put(text, tuple(path), rewrite.scalar(value))
    data.setdefault(path[0], {})[path[1]] = value
    assert document.parse(changed, "f").plain() == data
    assert changed.count("# note") == text.count("# note") + value.count("# note")


@pytest.mark.parametrize(
    ("text", "changed"),
    [
        ("x: 1\n", "x: 1\na:\n  b:\n    c: new\n"),
        ("a:\n    x: 1\ny: 2\n", "a:\n    x: 1\n    b:\n      c: new\ny: 2\n"),
        ("a: {x: 1}\n", "a: {x: 1, b: {c: new}}\n"),
    ],
)
def test_missing_keys_are_added_in_the_style_of_the_file(text, changed):
    assert rewrite.put(text, ("a", "b", "c"), "new") == changed


BOMB = "a0: &a0 [x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{n}: &a{n} [{f'*a{n - 1}, ' * 8}x]\n" for n in range(1, 30)
)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (BOMB, "over the limit of 100,000 values"),
        ("a: " + "[\n" * 200_000, "nested deeper than the limit of 32"),
        (
            "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 2000)),
            "nested deeper",
        ),
        ("a: &a [*a]\n", "*a names no anchor above it"),
        ("# " + "x" * (2 << 20), "larger than the limit of 1 MiB"),
    ],
    ids=["aliases", "nesting", "nesting by aliases", "an alias of itself", "size"],
)
def test_a_file_beyond_the_limits_is_refused_under_a_memory_cap(ws, content, message):
    ws.write("versions/r1.yaml", content)
    cap = (400 << 20, 400 << 20)
    ran = ws.finish(
        ws.start("check", "r1", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, cap))
    )
    assert (ran.code, message in ran.err) == (2, True), ran

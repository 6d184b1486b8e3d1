"""The serving probe and a server that wants a key, on the host."""

import sys
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace

import pytest

from gates import serving
from gates.lib import chat, probe
from imgbuild.gating.api_keys import hide, known_keys
from imgbuild.recipe.gate import Gate
from support.servers import daemon, free_port, serve
from support.workspace import STAND_INS

KEY = "sk-0123456789"
SERVER = STAND_INS / "server.py"


def check(url, *keys, **args):
    image = probe.Image(arch=None, lock={}, excluded=[], server=url, api_keys=keys)
    return serving.check(image, **args)


@pytest.fixture(scope="module")
def locked():
    port = free_port()
    with daemon([sys.executable, SERVER, "good", str(port), "--api-key", KEY], port):
        yield f"http://127.0.0.1:{port}"


@pytest.fixture
def redirecting(stack):
    """Starts a server that answers with a redirect, and notes the keys that it is sent."""

    def start(location):
        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                server.keys.append(self.headers["Authorization"])
                self.send_response(403 if self.path == "/moved" else 307)
                self.send_header("Location", location)
                self.end_headers()

        server = SimpleNamespace(keys=[], url=f"http://{stack.enter_context(serve(Handler))}")
        return server

    return start


def test_the_probe_and_its_evaluation_use_the_key_that_the_server_accepts(locked, monkeypatch):
    monkeypatch.setattr(probe, "scores", {})
    evaluation = f'test "$OPENAI_API_KEY" = {KEY}; echo 88'
    check(locked, "stale", KEY, "other", evaluation=evaluation)
    assert probe.scores == {"score": 88}


@pytest.mark.parametrize(("keys", "cause"), [((), "wants an"), (("stale",), "refuses the")])
@pytest.mark.parametrize("model", ["", "glm"])
def test_a_refusal_says_what_to_set(locked, keys, cause, model):
    with pytest.raises(chat.Unauthorized, match=f"401: it {cause} API key. Set VLLM_API_KEY in"):
        check(locked, *keys, model=model)


def test_a_key_does_not_follow_a_redirect_to_another_server(redirecting):
    other = redirecting("/")
    named = redirecting(f"{other.url}/moved")
    with pytest.raises(chat.Unauthorized, match=r"redirects to 127.*answered 403"):
        check(named.url, KEY)
    assert (set(named.keys), set(other.keys)) == ({f"Bearer {KEY}"}, {None})


def test_a_key_follows_a_redirect_within_its_server(redirecting):
    named = redirecting("/moved")
    with pytest.raises(chat.Unauthorized, match="403: it refuses the API key"):
        check(named.url, KEY)
    assert set(named.keys) == {f"Bearer {KEY}"}


@pytest.mark.parametrize(
    ("command", "keys"),
    [
        ("vllm serve m --api-key a-1 --port 1", ["a-1"]),
        ("vllm serve m --api_key='a b'", ["a b"]),
        ('VLLM_API_KEY="a" vllm serve m', ["a"]),
        ('vllm serve m --api-key "$KEY"', []),
    ],
)
def test_the_callers_key_is_tried_before_those_of_the_release(command, keys, monkeypatch):
    monkeypatch.setenv("VLLM_API_KEY", "caller\n")
    gate = Gate(args={"command": command}, env={"VLLM_API_KEY": "gate"})
    image = SimpleNamespace(env={"VLLM_API_KEY": "image"})
    assert known_keys(gate, image) == ["caller", *keys, "gate", "image"]


def test_a_key_is_hidden_when_escaped_and_a_short_one_spares_other_words():
    key = 'back\\slash"quote'
    assert hide(f"{key} {[key]} token%20{KEY}", [key, KEY]) == "*** ['***'] token%20***"
    assert hide("the latest key is 'test'", ["test"]) == "the latest key is '***'"


def test_an_excerpt_never_ends_in_half_a_key():
    assert all(
        "sk-" not in hide(chat.excerpt(f"{'x' * width} {KEY} and so on"), [KEY])
        for width in range(270, 300)
    )

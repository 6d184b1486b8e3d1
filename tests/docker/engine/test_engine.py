"""The SDK reaches the engine that the `docker` command does, and each failure has its own cause."""

import json
import os
import re
import socket
import subprocess
import sys
from functools import partialmethod
from http.server import BaseHTTPRequestHandler

import pytest

from imgbuild.engine import files, resources, sdk
from imgbuild.engine.client import Engine
from imgbuild.engine.errors import Refused, Unreachable
from imgbuild.engine.image import Image
from support import engines
from support.servers import daemon, free_port, serve
from support.ssh import reach_over_ssh

pytestmark = [pytest.mark.programs("docker"), pytest.mark.no_savings]

IMAGE = Image.from_inspect({"Id": "sha256:" + "0" * 64, "RootFS": {}})


@pytest.fixture
def client(docker, tmp_path, monkeypatch):
    """Settings of the test's own for the `docker` command. Returns a way to run it."""
    url = docker("context", "inspect", "--format={{.Endpoints.docker.Host}}")
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path / "client"))
    monkeypatch.delenv("DOCKER_HOST", raising=False)

    def run(*arguments):
        subprocess.run(["docker", *arguments], check=True, capture_output=True)

    run.url = url
    return run


def test_the_engine_is_chosen_as_the_docker_command_chooses_it(client, tmp_path, monkeypatch):
    client("context", "create", "real", f"--docker=host={client.url}")
    client("context", "create", "dead", f"--docker=host=unix://{tmp_path}/dead")
    client("context", "use", "real")
    assert Engine().image(engines.DEBIAN) and Engine().context == "real"

    monkeypatch.setenv("DOCKER_CONTEXT", "dead")
    with pytest.raises(Unreachable, match=f"{tmp_path}/dead"):
        Engine().require()
    assert Engine("real").image(engines.DEBIAN)

    monkeypatch.delenv("DOCKER_CONTEXT")
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/other")
    with pytest.raises(Unreachable, match=f"{tmp_path}/other"):
        Engine().require()
    assert Engine("real").image(engines.DEBIAN)
    with pytest.raises(Unreachable, match="context not found"):
        Engine("unknown").require()


def test_two_callers_may_connect_at_once(docker, monkeypatch):
    """The second connects while the first is still making its client, as a thread may."""
    engine, make = Engine(), sdk.Client

    def overtaken(*arguments):
        monkeypatch.setattr(sdk, "Client", make)
        assert engine.image(engines.DEBIAN)
        return make(*arguments)

    monkeypatch.setattr(sdk, "Client", overtaken)
    assert engine.image(engines.DEBIAN)


def test_a_context_with_tls_uses_its_certificates(client, tmp_path, stack):
    cert, key, port = tmp_path / "cert.pem", tmp_path / "key.pem", free_port()
    request = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -addext"
    command = [*request.split(), "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", cert]
    subprocess.run(command, check=True, capture_output=True)
    listen = f"OPENSSL-LISTEN:{port},bind=127.0.0.1,fork,cert={cert},key={key},cafile={cert}"
    bridge = ["socat", listen, f"UNIX-CONNECT:{client.url.removeprefix('unix://')}"]
    stack.enter_context(daemon(bridge, port, stderr=subprocess.DEVNULL))
    endpoint = f"--docker=host=tcp://127.0.0.1:{port},ca={cert}"
    client("context", "create", "known", f"{endpoint},cert={cert},key={key}")
    client("context", "create", "anonymous", endpoint)

    assert Engine("known").image(engines.DEBIAN)
    with pytest.raises(Unreachable):
        Engine("anonymous").require()


@pytest.mark.root
def test_an_ssh_host_that_refuses_the_login_is_named_with_what_ssh_said(
    client, tmp_path, stack, monkeypatch
):
    host = reach_over_ssh(engines.Docker(client.url), tmp_path, stack, monkeypatch)
    assert Engine(f"ssh://{host}").image(engines.DEBIAN)
    (tmp_path / "ssh/user.pub").write_text("")
    with pytest.raises(Unreachable, match="Permission denied") as raised:
        Engine(f"ssh://{host}").require()
    assert "ssh logs in" in raised.value.advice


def test_an_empty_login_does_not_get_in_the_way(client, tmp_path):
    (tmp_path / "client").mkdir()
    (tmp_path / "client/config.json").write_text('{"auths": {"localhost:1": {"auth": ""}}}')
    assert Engine(client.url).image(engines.DEBIAN)


def test_an_http_proxy_does_not_get_in_the_way(client, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{free_port()}")
    assert Engine(client.url).image(engines.DEBIAN)


@pytest.mark.root
def test_an_account_outside_the_docker_group_is_told_to_join_it(ws, tmp_path, stack, monkeypatch):
    listener = stack.enter_context(socket.socket(socket.AF_UNIX))
    listener.bind(str(path := tmp_path / "socket"))
    listener.listen()
    os.chown(path, 65534, 65534)
    path.chmod(0o660)
    monkeypatch.setenv("DOCKER_HOST", f"unix://{path}")
    no_privileges = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]
    said = ws.finish(ws.start("doctor", "--json", before=no_privileges))
    assert said.code == 3
    assert "usermod -aG docker" in said.about("engine") and "Start Docker" not in said.text


def test_an_engine_that_stays_silent_is_given_up_on(stack, monkeypatch):
    silent = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    monkeypatch.setenv("IMGBUILD_NETWORK_TIMEOUT", "1")
    with pytest.raises(Unreachable, match="timed out"):
        Engine(f"tcp://127.0.0.1:{silent.getsockname()[1]}").require()


@pytest.fixture
def failing_engine(stack):
    """One that answers the requests for some path with an error, and the others with success."""

    def start(path, status, message):
        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def answer(self):
                self.rfile.read(int(self.headers.get("Content-Length", 0)))
                body = json.dumps({"message": message, "Id": "0"}).encode()
                self.send_response(status if path in self.path else 200)
                self.send_header("Api-Version", "1.45")
                self.send_header("Content-Type", "application/json")
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(b"" if self.command == "HEAD" else body)

            do_HEAD = do_GET = do_POST = do_DELETE = answer  # noqa: N815

        return Engine(f"tcp://{stack.enter_context(serve(Handler))}")

    return start


@pytest.mark.parametrize(
    ("path", "call"),
    [
        ("/images/", lambda engine: engine.image("a:1")),
        ("/images/", lambda engine: engine.untag("a:1")),
        ("/archive", lambda engine: files.embedded_lock(engine, IMAGE)),
    ],
    ids=["inspect", "rm", "cp"],
)
def test_an_unknown_daemon_error_does_not_pass_for_absence(failing_engine, path, call):
    assert call(failing_engine(path, 404, "in any words")) is None
    with pytest.raises(Refused, match="No such image: its layer is missing"):
        call(failing_engine(path, 500, "No such image: its layer is missing"))


@pytest.mark.parametrize("name", ["", ".", "../containers", "a/../../info?", "Not/Valid", "a:b:c"])
def test_a_name_that_no_image_can_have_is_absent(docker, name):
    assert Engine().image(name) is None


def test_a_file_of_an_image_is_read_through_a_link(docker):
    image = Engine().image(engines.DEBIAN)
    assert docker.shell(engines.DEBIAN, "readlink /etc/os-release")
    assert b"ID=debian" in files.read(Engine(), image, "/etc/os-release")[0]
    assert files.read(Engine(), image, "/etc/absent") == [None]
    assert not docker.containers_of(os.getpid())


def test_the_container_that_uses_most_memory_is_named(ws, docker, stack, monkeypatch):
    ours = ws.name.rpartition("/")[2]
    for name, megabytes in (("a", 10), ("b", 100), ("c", 20)):
        hold = f"import time; x = b'x' * ({megabytes} << 20); open('/held', 'w'); time.sleep(600)"
        options = ("--detach", f"--name={ours}-{name}", "--network=none")
        container = docker("run", *options, engines.BASE, "python3", "-c", hold)
        stack.callback(docker, "rm", "--force", container)
        docker("exec", container, "sh", "-c", "until test -e /held; do sleep 0.1; done")
    monkeypatch.setattr(Engine, "containers", partialmethod(Engine.containers, f"name={ours}"))
    assert re.fullmatch(rf"{ours}-b \(1\d\d MiB\)", resources.largest_container(Engine()))


@pytest.mark.parametrize("command", [("--help",), ("build", "--help"), ("schema",)])
def test_a_command_that_asks_no_engine_does_not_import_the_sdk(ws, command):
    imgbuild = [sys.executable, "-X", "importtime", "-m", "imgbuild", "-C", ws.root]
    ran = subprocess.run([*imgbuild, *command], capture_output=True, text=True, check=True)
    assert "imgbuild.cli.main" in ran.stderr and "docker.api" not in ran.stderr

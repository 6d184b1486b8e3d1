"""fetch/lib/download.py, which a rendered Dockerfile runs in place of the store."""

import hashlib
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler

import pytest

from support.servers import serve, wait_until
from support.workspace import PROJECT

CONTENT = b"the pinned content"
SHA256 = hashlib.sha256(CONTENT).hexdigest()


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out" / SHA256


@pytest.fixture
def download(tmp_path):
    def run(*rows, **env):
        (tmp_path / "list").write_text("".join(f"{SHA256} {row}\n" for row in rows))
        arguments = [PROJECT / "fetch/lib/download.py", tmp_path / "list", tmp_path / "out"]
        return subprocess.run([sys.executable, *arguments], env=env, capture_output=True, text=True)

    return run


@pytest.fixture
def overlapping(out, stack):
    """URLs of two downloads. Both begin, and the second ends once the first's file is in place."""

    def start(second):
        both = threading.Barrier(2, timeout=60)

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                self.send_response(200)
                self.end_headers()
                if not (out / "a").exists():
                    both.wait()
                if self.path == "/second":
                    wait_until((out / "a").exists, "the first download")
                self.wfile.write(second if self.path == "/second" else CONTENT)

        address = stack.enter_context(serve(Handler))
        return f"http://{address}/first", f"http://{address}/second"

    return start


@pytest.mark.parametrize("name", ["a", "b"])
def test_one_content_can_come_from_two_urls_at_once(download, overlapping, out, name):
    first, second = overlapping(CONTENT)
    ran = download(f"- a {first}", f"- {name} {second}")
    assert ran.returncode == 0, ran.stderr
    assert {file.name: file.read_bytes() for file in out.iterdir()} == {"a": CONTENT, name: CONTENT}


def test_a_wrong_download_does_not_reach_a_file_that_was_checked(download, overlapping, out):
    first, second = overlapping(b"something else")
    download(f"- a {first}", f"- a {second}")
    assert {file.name: file.read_bytes() for file in out.iterdir()} == {"a": CONTENT}


def test_an_index_that_cannot_be_reached_is_named(download):
    ran = download("dep dep-1.0.tar.gz", PIP_INDEX_URL="http://127.0.0.1:1/simple")
    assert "cannot download dep-1.0.tar.gz: cannot reach 127.0.0.1" in ran.stderr

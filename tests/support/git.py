"""Real repositories, and real servers for them on loopback."""

import base64
import os
import subprocess
from http.server import BaseHTTPRequestHandler

from scripts.lib.repository import Repository
from support.servers import serve

THROTTLING = b"ERR GitHub is temporarily limiting some unauthenticated downloads"


class Repo(Repository):
    def __init__(self, path):
        super().__init__(path)
        # Compressing a real project's files would be half the time of a test that fetches them.
        with (path / ".git/config").open("a") as config:
            config.write("[core]\ncompression = 0\n[pack]\nwindow = 0\n")

    @property
    def url(self):
        return str(self.path)

    @property
    def head(self):
        return self.git("rev-parse", "HEAD")

    def change(self, files, message="change"):
        """Commit some files, of which None deletes one."""
        for name, content in files.items():
            if content is None:
                (self.path / name).unlink()
            else:
                self.write(name, content if isinstance(content, bytes) else content.encode())
        return self.commit(message)

    def aside(self, ref, files, start="HEAD"):
        """Commit to another ref, and leave main as it is."""
        self.git("checkout", "--quiet", "--detach", start)
        commit = self.change(files, f"work on {ref}")
        self.git("update-ref", ref, commit)
        self.git("checkout", "--quiet", "main")
        return commit

    def pull_request(self, number, files, start="HEAD"):
        return self.aside(f"refs/pull/{number}/head", files, start)

    def diff(self, files, *command):
        """The diff that some changes make, which are then taken back."""
        self.change(files)
        command = ["git", *(command or ("diff", "-M", "HEAD~", "HEAD"))]
        diff = subprocess.check_output(command, cwd=self.path)
        self.git("reset", "--quiet", "--hard", "HEAD~")
        return diff


class GitServer:
    """git's own smart-HTTP program behind a server that can be told to misbehave."""

    def __init__(self, root, stack):
        self.failures = 0
        self.wants_password = False
        self.old_protocol = False  # In which a server refuses to give out a commit by its hash.
        self.requests = 0
        self.sent = 0
        self.throttled = 0  # So many anonymous POSTs are refused, as GitHub does it.
        self.refusal = "message"  # Or an HTTP status.
        self.retry_after = None
        self.logins = []
        server = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                server.requests += 1
                if server.wants_password or server.failures:
                    self.send_response(401 if server.wants_password else 503)
                    self.send_header("WWW-Authenticate", 'Basic realm="git"')
                    self.end_headers()
                    server.failures = max(server.failures - 1, 0)
                    return
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                if login := self.headers.get("Authorization"):
                    server.logins.append(base64.b64decode(login.split()[1]).decode())
                elif server.throttled and self.command == "POST":
                    server.throttled -= 1
                    self.refuse()
                    return
                path, _, query = self.path.partition("?")
                env = {
                    "PATH": os.environ["PATH"],
                    "GIT_PROJECT_ROOT": str(root),
                    "GIT_HTTP_EXPORT_ALL": "1",
                    "GIT_PROTOCOL": ""
                    if server.old_protocol
                    else self.headers.get("Git-Protocol", ""),
                    "REQUEST_METHOD": self.command,
                    "PATH_INFO": path.replace(".git/", "/"),
                    "QUERY_STRING": query,
                    "CONTENT_TYPE": self.headers.get("Content-Type", ""),
                    "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
                }
                reply = subprocess.run(
                    ["git", "http-backend"], env=env, input=body, capture_output=True
                ).stdout
                status = b"404 Not Found" if reply.startswith(b"Status: 404") else b"200 OK"
                self.wfile.write(b"HTTP/1.0 %b\r\n%b" % (status, reply))
                server.sent += len(reply)

            def refuse(self):
                self.send_response(200 if server.refusal == "message" else server.refusal)
                self.send_header("Content-Type", "application/x-git-upload-pack-result")
                if server.refusal == 401:
                    self.send_header("WWW-Authenticate", 'Basic realm="git"')
                if server.retry_after:
                    self.send_header("Retry-After", server.retry_after)
                self.end_headers()
                self.wfile.write(b"%04x%b" % (len(THROTTLING) + 4, THROTTLING))

            do_POST = do_GET  # noqa: N815

        self.address = stack.enter_context(serve(Handler))

    def url(self, repo, login=""):
        return f"http://{login}{self.address}/{repo.path.name}"

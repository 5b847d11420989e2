import base64
import hashlib
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from huggingface_hub import constants, file_download


@contextmanager
def serving(path, body, revision, monkeypatch):
    """A Hub on loopback with one file, `server.body`. `server.asked` lists the requests."""

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            server.asked.append(self.path)
            found = self.path == path
            self.send_response(200 if found else 403)
            self.send_header("X-Repo-Commit", revision)
            self.send_header("ETag", hashlib.sha256(server.body).hexdigest())
            self.send_header("Content-Length", str(len(server.body) if found else 0))
            self.end_headers()
            return found

        def do_GET(self):
            if self.do_HEAD():
                self.wfile.write(server.body)

        def log_message(self, *_):
            pass

    with running(Handler, monkeypatch) as server:
        server.body, server.asked = body, []
        yield server


@contextmanager
def keeping(monkeypatch):
    """A Hub on loopback that takes commits. `server.commits` has each one's files by its revision."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            sent, answer = self.rfile.read(int(self.headers["Content-Length"])), {}
            if self.path.endswith("/repos/create"):
                server.created, answer = json.loads(sent), {"url": f"{constants.ENDPOINT}/lab/agent"}
            elif "/preupload/" in self.path:
                answer = {
                    "files": [
                        {**one, "uploadMode": "regular", "shouldIgnore": False}
                        for one in json.loads(sent)["files"]
                    ]
                }
            elif "/commit/" in self.path:
                files = [
                    line["value"] for line in map(json.loads, sent.splitlines()) if line["key"] == "file"
                ]
                revision = hashlib.sha1(sent).hexdigest()
                server.commits[revision] = {one["path"]: base64.b64decode(one["content"]) for one in files}
                answer = {
                    "commitOid": revision,
                    "commitUrl": f"{constants.ENDPOINT}/lab/agent/commit/{revision}",
                }
            self.wfile.write(self.begin(json.dumps(answer).encode()))

        def do_HEAD(self):
            *_, revision, name = self.path.split("/")
            revision = list(server.commits)[-1] if revision == "main" else revision
            return self.begin(server.commits[revision][name], revision)

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def begin(self, body, revision=""):
            self.send_response(200)
            headers = {
                "X-Repo-Commit": revision,
                "ETag": hashlib.sha256(body).hexdigest(),
                "Content-Length": len(body),
            }
            for name, value in headers.items():
                self.send_header(name, str(value))
            self.end_headers()
            return body

        def log_message(self, *_):
            pass

    with running(Handler, monkeypatch) as server:
        server.commits = {}
        yield server


@contextmanager
def running(handler, monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    address = f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setattr(constants, "ENDPOINT", address)
    template = address + "/{repo_id}/resolve/{revision}/{filename}"
    for module in (constants, file_download):  # older clients keep a copy
        monkeypatch.setattr(module, "HUGGINGFACE_CO_URL_TEMPLATE", template, raising=False)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    yield server
    server.shutdown()
    server.server_close()

"""The part of the Hugging Face Hub's HTTP interface that uploads and downloads a model, on loopback."""

import base64
import hashlib
import json
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import unquote, urlparse


class HubHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        parts = unquote(urlparse(self.path).path).strip("/").split("/")
        is_api = parts[0] == "api"
        repository = "/".join(parts[2:4] if is_api else parts[:2])
        files = self.server.repositories.get(repository)
        if files is None:
            return self.respond({}, 404, {"X-Error-Code": "RepoNotFound"})
        commit = hashlib.sha1(repr(files).encode()).hexdigest()
        if is_api and "tree" in parts:
            if len(parts) > 6:  # No repository here has a subdirectory.
                return self.respond({}, 404, {"X-Error-Code": "EntryNotFound"})
            return self.respond(
                [
                    {"type": "file", "path": name, "size": len(data), "oid": hashlib.sha1(data).hexdigest()}
                    for name, data in files.items()
                ]
            )
        if is_api:
            return self.respond({"id": repository, "sha": commit, "siblings": [{"rfilename": name} for name in files]})
        if (data := files.get("/".join(parts[4:]))) is None:
            return self.respond({}, 404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        return self.respond(data, 200, {"X-Repo-Commit": commit, "ETag": hashlib.sha1(data).hexdigest()})

    def do_HEAD(self):
        self.do_GET()

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        parts = urlparse(self.path).path.strip("/").split("/")
        url = f"http://{self.headers['Host']}"
        if parts[-1] == "create":
            request = json.loads(body)
            repository = f"{request.get('organization') or 'user'}/{request['name']}"
            self.server.repositories.setdefault(repository, {})
            return self.respond({"url": f"{url}/{repository}"})
        if "preupload" in parts:
            files = json.loads(body)["files"]
            return self.respond(
                {"files": [{"path": f["path"], "uploadMode": "regular", "shouldIgnore": False} for f in files]}
            )
        if "commit" in parts:
            repository = "/".join(parts[2:4])
            for line in map(json.loads, body.splitlines()):
                if line["key"] == "file":
                    self.server.repositories[repository][line["value"]["path"]] = base64.b64decode(
                        line["value"]["content"]
                    )
            return self.respond({"commitUrl": f"{url}/{repository}/commit/{'0' * 40}", "commitOid": "0" * 40})
        return self.respond({"errors": [], "warnings": []})

    def respond(self, content, status=200, headers=None):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(data), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)

    def log_message(self, *arguments):
        pass


@contextmanager
def serve_hub(cache_directory):
    """Yield the repositories by ID, and the environment variables that point a new process at them."""
    with ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as server:
        server.repositories = {}
        Thread(target=server.serve_forever, daemon=True).start()
        environment = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(cache_directory)}
        try:
            yield (
                server.repositories,
                environment | {"HF_TOKEN": "hf_test", "HF_HUB_DISABLE_XET": "1", "HF_HUB_ETAG_TIMEOUT": "10"},
            )
        finally:
            server.shutdown()

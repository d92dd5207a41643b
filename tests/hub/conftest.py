"""A Hub on loopback, with the routes that the real client needs to publish and to download."""

import base64
import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants

COMMIT = "1" * 40


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def reply(self, status, content, **headers):
        body = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def do_POST(self):
        hub, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        route = self.path.strip("/").split("/")
        if self.headers["Authorization"] != "Bearer hf_test":
            self.reply(401, {"error": "Invalid credentials"})
        elif self.path == "/api/repos/create":
            request = json.loads(body)
            repo = f"{request.get('organization') or 'me'}/{request['name']}"
            hub.private.setdefault(repo, bool(request.get("private")) or request.get("visibility") == "private")
            self.reply(200, {"url": f"{hub.url}/{repo}"})
        elif self.path == "/api/validate-yaml":
            self.reply(200, {})
        elif route[4] == "preupload":
            files = json.loads(body)["files"]
            self.reply(200, {"files": [file | {"uploadMode": "regular", "shouldIgnore": False} for file in files]})
        elif hub.fault == "refuse":
            self.reply(403, {"error": "You may not write here"})
        elif hub.fault == "drop":
            self.connection.close()
        else:
            repo, lines = "/".join(route[2:4]), map(json.loads, body.splitlines())
            files = {x["value"]["path"]: base64.b64decode(x["value"]["content"]) for x in lines if x["key"] == "file"}
            hub.commits.append(sorted(files))
            hub.files.setdefault(repo, {}).update(files)
            self.reply(200, {"commitUrl": f"{hub.url}/{repo}/commit/{COMMIT}", "commitOid": COMMIT})

    def do_GET(self):
        hub, route = self.server, self.path.split("?")[0].strip("/").split("/")
        if route[:2] == ["api", "models"] and hub.fault == "busy":
            self.reply(503, {"error": "Try later"})
        elif hub.fault == "hidden":
            self.reply(401, {"error": "Invalid username or password."}, X_Error_Code="RepoNotFound")
        elif route[:2] == ["api", "models"] and (repo := "/".join(route[2:])) in hub.private:
            self.reply(200, {"id": repo, "private": hub.private[repo]})
        elif route[2:3] == ["resolve"] and (file := hub.files.get("/".join(route[:2]), {}).get(route[-1])):
            self.reply(200, file, ETag=hashlib.sha1(file).hexdigest(), X_Repo_Commit=COMMIT)
        else:
            self.reply(404, {}, X_Error_Code="EntryNotFound")

    do_HEAD = do_GET


@pytest.fixture
def hub(monkeypatch, tmp_path):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.url = f"http://127.0.0.1:{server.server_port}"
    server.files, server.private, server.commits, server.fault = {}, {}, [], None
    # The variables are for new processes. In this one, the client has read them already.
    for name, value in {"HF_ENDPOINT": server.url, "HF_HOME": tmp_path / "hf", "HF_TOKEN": "hf_test"}.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setattr(constants, "ENDPOINT", server.url)
    monkeypatch.setattr(
        constants, "HUGGINGFACE_CO_URL_TEMPLATE", server.url + "/{repo_id}/resolve/{revision}/{filename}"
    )
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hf" / "hub"))
    monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "hf" / "token"))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()

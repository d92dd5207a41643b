"""A Hub on loopback, with the routes that the real client needs to publish and to download.

Like the real one, it validates a card's metadata, takes weights only through LFS, keeps the visibility of a repository
that exists, and can answer 429.
"""

import base64
import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import yaml
from huggingface_hub import constants

COMMIT = "1" * 40
LICENSES = {"mit", "apache-2.0", "cc-by-4.0", "other"}
HUB_ID = re.compile(r"(?:[\w-]+/)?[\w.-]+", re.ASCII)


def card_errors(card):
    header = re.match(r"\s*---\r?\n(.*?)\r?\n---", card, re.S)
    metadata = (yaml.safe_load(header[1]) if header else None) or {}
    if metadata.get("license", "mit") not in LICENSES:
        yield f'"license" must be one of {sorted(LICENSES)}'
    bases = metadata.get("base_model", [])
    if not all(HUB_ID.fullmatch(base) for base in ([bases] if isinstance(bases, str) else bases)):
        yield '"base_model" is not a valid model id'
    for model in metadata.get("model-index", []):
        for result in model["results"]:
            if not HUB_ID.fullmatch(result["dataset"]["type"]):
                yield '"dataset.type" fails to match the required pattern'


def needs_lfs(path, size):
    return path.endswith(".safetensors") or size > 10_000_000


def asks_private(request):
    return bool(request.get("private")) or request.get("visibility") == "private"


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

    def limited(self):
        """Answer 429, once, for each route that the test has named."""
        route = next((route for route in self.server.limited if route in self.path), None)
        if route:
            self.server.limited.remove(route)
            self.reply(429, {"error": "Too many requests"})
        return route is not None

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        route = self.path.strip("/").split("/")
        if self.limited():
            return
        if self.path == "/api/validate-yaml":
            self.validate(json.loads(body)["content"])
        elif self.headers["Authorization"] != "Bearer hf_test":
            self.reply(401, {"error": "Invalid credentials"})
        elif self.path == "/api/repos/create":
            self.create(json.loads(body))
        elif self.path.endswith(".git/info/lfs/objects/batch"):
            objects = json.loads(body)["objects"]
            for entry in objects:
                entry["actions"] = {"upload": {"href": f"{self.server.url}/lfs/{entry['oid']}"}}
            self.reply(200, {"transfer": "basic", "objects": objects})
        elif route[4] == "preupload":
            files = json.loads(body)["files"]
            for file in files:
                file.update(
                    uploadMode="lfs" if needs_lfs(file["path"], file["size"]) else "regular", shouldIgnore=False
                )
            self.reply(200, {"files": files})
        elif self.server.fault == "refuse":
            self.reply(403, {"error": "You may not write here"})
        elif self.server.fault == "drop":
            self.connection.close()
        else:
            self.commit("/".join(route[2:4]), [json.loads(line) for line in body.splitlines()])

    def validate(self, card):
        errors = [{"message": message} for message in card_errors(card)]
        self.reply(400 if errors else 200, {"errors": errors, "warnings": []})

    def create(self, request):
        hub = self.server
        repo = f"{request.get('organization') or 'me'}/{request['name']}"
        status = 409 if repo in hub.private else 200
        hub.private.setdefault(repo, asks_private(request))
        self.reply(status, {"url": f"{hub.url}/{repo}"})

    def commit(self, repo, lines):
        hub = self.server
        entries = {kind: [line["value"] for line in lines if line["key"] == kind] for kind in ("file", "lfsFile")}
        files = {entry["path"]: base64.b64decode(entry["content"]) for entry in entries["file"]}
        errors = [f"{path} must go through LFS" for path, content in files.items() if needs_lfs(path, len(content))]
        errors += card_errors(files.get("README.md", b"").decode())
        errors += [f"{entry['path']} was not uploaded" for entry in entries["lfsFile"] if entry["oid"] not in hub.lfs]
        if errors:
            self.reply(400, {"error": errors[0]})
            return
        files |= {entry["path"]: hub.lfs[entry["oid"]] for entry in entries["lfsFile"]}
        hub.commits.append(sorted(files))
        hub.files.setdefault(repo, {}).update(files)
        self.reply(200, {"commitUrl": f"{hub.url}/{repo}/commit/{COMMIT}", "commitOid": COMMIT})

    def do_PUT(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        route = self.path.strip("/").split("/")
        if self.limited():
            return
        if route[0] != "lfs":
            self.server.private["/".join(route[2:4])] = asks_private(json.loads(body))
        elif self.server.fault == "full":
            self.reply(403, {"error": "Storage limit reached"})
            return
        else:
            self.server.lfs[hashlib.sha256(body).hexdigest()] = body
        self.reply(200, {})

    def do_GET(self):
        hub = self.server
        route = self.path.split("?")[0].strip("/").split("/")
        if self.limited():
            return
        repo = "/".join(route[2:])
        file = hub.files.get("/".join(route[:2]), {}).get(route[-1])
        file = hub.revisions.get(tuple(route[3:]), file)
        if route[:2] == ["api", "models"] and hub.fault == "busy":
            self.reply(503, {"error": "Try later"})
        elif hub.fault == "hidden":
            self.reply(401, {"error": "Invalid username or password."}, X_Error_Code="RepoNotFound")
        elif route[:2] == ["api", "models"] and repo in hub.private:
            self.reply(200, {"id": repo, "private": hub.private[repo]})
        elif route[2:3] == ["resolve"] and file:
            self.reply(
                200, file, ETag=hashlib.sha1(file).hexdigest(), X_Repo_Commit=COMMIT if route[3] == "main" else "2" * 40
            )
        else:
            self.reply(404, {}, X_Error_Code="EntryNotFound")

    do_HEAD = do_GET


@pytest.fixture
def hub(monkeypatch, tmp_path):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.url = f"http://127.0.0.1:{server.server_port}"
    server.files = {}
    server.revisions = {}  # By revision and name, the files that differ from those of main.
    server.private = {}
    server.commits = []
    server.fault = None
    server.lfs = {}
    server.limited = []
    # The variables are for new processes. In this one, the client has read them already.
    for name, value in {"HF_ENDPOINT": server.url, "HF_HOME": tmp_path / "hf", "HF_TOKEN": "hf_test"}.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setenv("HF_HUB_DISABLE_XET", "1")  # This server speaks LFS, the Hub's other way to move large files.
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)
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

"""A model hub on loopback, with the few routes that huggingface_hub needs for a download."""

import hashlib
import json
import re
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        server, path = self.server, self.path.partition("?")[0]
        server.requests.append((self.command, path))
        name, route, rest = re.fullmatch(r"(?:/api/models)?/([^/]+/[^/]+)/?([^/]*)/?(.*)", path).groups()
        revision, _, file = rest.partition("/")
        commit = server.main if revision in ("", "main") else revision
        if name not in ("lab/tiny", "lab/gated", "lab/huge"):
            return self.reply(404, {"X-Error-Code": "RepoNotFound"})
        files = {file.name: file.read_bytes() for file in server.folder.iterdir()}
        sizes = {key: len(content) for key, content in files.items()}
        if name == "lab/huge":
            sizes["model.safetensors"] = 10**16
        if route == "tree":
            entries = [
                {"type": "file", "path": key, "size": sizes[key], "oid": oid(files[key])} for key in files
            ]
            return self.reply(200, {}, json.dumps(entries).encode())
        if route != "resolve":
            return self.reply(200, {}, json.dumps({"id": name, "sha": commit}).encode())
        if name == "lab/gated":
            return self.reply(403, {"X-Error-Code": "GatedRepo"})
        headers = {"X-Repo-Commit": commit, "ETag": oid(files[file]), "X-Linked-Size": sizes[file]}
        return self.reply(200, headers, files[file])

    do_HEAD = do_GET

    def reply(self, status, headers, body=b""):
        self.send_response(status)
        for key, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(key, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


def oid(content):
    return hashlib.sha1(content).hexdigest()


@contextmanager
def serving(folder):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.folder, server.main, server.requests = folder, "a" * 40, []
        server.environment = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "no_proxy": "127.0.0.1",
        }
        Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()

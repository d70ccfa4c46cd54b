"""A loopback server that answers as GitHub's REST API is documented to, for releases and their assets."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from support.checks import compute_sha256

TOKEN = "dummy-token-of-the-tests"


class FakeGitHub:
    """Serves the repository team/flows, formerly team/old. Downloads are redirected to a second port."""

    def __init__(self):
        self.releases, self.files, self.requests = [], [], []
        self.private, self.streams, self.answer = False, False, None
        self._servers = [ThreadingHTTPServer(("127.0.0.1", 0), _Handler) for _ in range(2)]
        self.api, self.storage = (f"http://127.0.0.1:{server.server_port}" for server in self._servers)

    def __enter__(self):
        for server in self._servers:
            server.github = self
            threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_error):
        for server in self._servers:
            server.shutdown()
            server.server_close()

    def add_release(self, name, data, *, draft=False, prerelease=False, **fields):
        url = f"{self.api}/repos/team/flows/releases/assets/{len(self.files)}"
        asset = {
            "name": name,
            "url": url,
            "state": "uploaded",
            "digest": f"sha256:{compute_sha256(data)}",
        } | fields
        self.files.append(data)
        self.releases.insert(0, {"draft": draft, "prerelease": prerelease, "assets": [asset]})

    def build_response(self, target, headers):
        url = urlsplit(target)
        directory, _, last = url.path.rpartition("/")
        if self.answer or not headers["User-Agent"]:
            return self.answer or (403, {}, b"")
        if directory == "/signed":
            return 200, {}, self.files[int(last)]
        if self.private and headers["Authorization"] != f"Bearer {TOKEN}":
            return 404, {}, b'{"message": "Not Found"}'
        if url.path == "/repos/team/old/releases":
            return 301, {"Location": f"{self.api}/repositories/1/releases?{url.query}"}, b""
        if url.path in ("/repos/team/flows/releases", "/repositories/1/releases"):
            return self._build_page(parse_qs(url.query))
        if directory != "/repos/team/flows/releases/assets":
            return 404, {}, b'{"message": "Not Found"}'
        if headers["Accept"] != "application/octet-stream":
            return 200, {}, b"{}"
        if self.streams:
            return 200, {}, self.files[int(last)]
        return 302, {"Location": f"{self.storage}/signed/{last}"}, b""

    def _build_page(self, query):
        size, page = min(int(query.get("per_page", [30])[0]), 100), int(query.get("page", [1])[0])
        last = -(-len(self.releases) // size)
        pages = {"prev": page - 1} if page > 1 else {}
        pages |= {"next": page + 1, "last": last} if page < last else {}
        address = f"{self.api}/repositories/1/releases?per_page={size}&page="
        link = ", ".join(f'<{address}{number}>; rel="{rel}"' for rel, number in pages.items())
        body = json.dumps(self.releases[(page - 1) * size : page * size]).encode()
        return 200, {"Link": link} if link else {}, body


class _Handler(BaseHTTPRequestHandler):
    """Records each request and answers it from the FakeGitHub."""

    def do_GET(self):
        self.server.github.requests.append((urlsplit(self.path).path, self.headers["Authorization"]))
        status, headers, body = self.server.github.build_response(self.path, self.headers)
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_arguments):
        pass

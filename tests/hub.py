"""A stand-in for the Hub on the loopback address, with as much of its API as an upload and a download use."""

import base64
import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from posixpath import dirname
from urllib.parse import parse_qs, unquote

TOKEN = "hf_the_right_token"


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.private, self.blobs, self.broken = {}, {}, {}, False
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def sha(self, repo):
        return hashlib.sha1(repr(self.files[repo]).encode()).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def answer(self, body, status=200, **headers):
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content_Length": len(content), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else content)

    def route(self):
        hub, path = self.server, unquote(self.path.split("?")[0])
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.command == "PUT":
            hub.blobs[path[1:]] = body
            return self.answer({}, 400 if hub.broken else 200)
        if path == "/api/validate-yaml":
            return self.answer({})
        if self.headers.get("Authorization") != f"Bearer {TOKEN}":
            return self.answer({"error": "Invalid credentials"}, 401)
        if path == "/api/repos/create":
            wish = json.loads(body)
            repo = f"{wish['organization']}/{wish['name']}"
            hub.files[repo], hub.private[repo] = {}, wish.get("private", wish.get("visibility") == "private")
            return self.answer({"url": f"{hub.url}/datasets/{repo}"})
        repo, rest = re.fullmatch(r"(?:/api)?/datasets/([\w-]+/[\w-]+)(.*)", path).groups()
        if repo not in hub.files:
            return self.answer({"error": "No such repository"}, 404, X_Error_Code="RepoNotFound")
        return self.in_repository(hub, repo, rest, body)

    def in_repository(self, hub, repo, rest, body):
        files, name = hub.files[repo], "/".join(rest.split("/")[3:])
        if rest.startswith("/resolve/"):
            if (content := files.get(name)) is None:
                return self.answer({"error": "No such file"}, 404, X_Error_Code="EntryNotFound")
            return self.answer(content, ETag=hashlib.sha1(content).hexdigest(), X_Repo_Commit=hub.sha(repo))
        if rest.startswith(("/tree/", "/paths-info/")):
            wanted = parse_qs(body.decode()).get("paths")
            entries = [{"type": "file", "path": path, "size": len(files[path]), "oid": ""} for path in files]
            entries += [{"type": "directory", "path": path, "oid": ""} for path in set(map(dirname, files)) - {""}]
            return self.answer([e for e in entries if (e["path"] in wanted if wanted else dirname(e["path"]) == name)])
        if rest.startswith("/preupload/"):
            paths = [file["path"] for file in json.loads(body)["files"]]
            modes = [{"path": path, "uploadMode": "lfs" if path.endswith("parquet") else "regular"} for path in paths]
            return self.answer({"files": [mode | {"shouldIgnore": False} for mode in modes]})
        if rest.endswith("/objects/batch"):
            objects = json.loads(body)["objects"]
            places = [one | {"actions": {"upload": {"href": f"{hub.url}/{one['oid']}"}}} for one in objects]
            return self.answer({"objects": places})
        if rest.startswith("/commit/"):
            for line in map(json.loads, body.splitlines()[1:]):
                change = line["value"]
                if line["key"] == "deletedFile":
                    del files[change["path"]]
                else:
                    files[change["path"]] = hub.blobs.get(change.get("oid")) or base64.b64decode(change["content"])
            sha = hub.sha(repo)
            return self.answer({"commitUrl": f"{hub.url}/datasets/{repo}/commit/{sha}", "commitOid": sha})
        siblings = [{"rfilename": path} for path in files]
        return self.answer({"id": repo, "sha": hub.sha(repo), "private": hub.private[repo], "siblings": siblings})

    do_GET = do_HEAD = do_POST = do_PUT = route

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    print(Hub().url, TOKEN, flush=True)
    threading.Event().wait()

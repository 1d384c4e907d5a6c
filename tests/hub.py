"""A stand-in for the Hub on the loopback address, with as much of its API as an upload and a download use."""

import base64
import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from posixpath import dirname
from urllib.parse import parse_qs, unquote

import yaml

TOKEN = "hf_the_right_token"
LICENSES = ("apache-2.0", "cc-by-4.0", "mit", "odbl", "other")
MOST_FILES_A_COMMIT = 100


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.private, self.blobs, self.broken = {}, {}, {}, False
        self.quota = float("inf")  # bytes of large files
        self.commits = []  # the paths that each changed
        self.mishaps = {}  # by the number of the attempt to commit: "rate limit", "rival", "dropped" or "no answer"
        self.attempts = 0
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def sha(self, repo):
        listing = {path: hash(content) for path, content in self.files[repo].items()}
        return hashlib.sha1(repr(listing).encode()).hexdigest()


def card_errors(card):
    metadata = yaml.safe_load(card.split("---")[1]) if card.startswith("---") else {}
    if metadata.get("license", "other") not in LICENSES:
        return [{"message": f'"license" must be one of [{", ".join(LICENSES)}]'}]
    return []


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
            errors = card_errors(json.loads(body)["content"])
            return self.answer({"errors": errors, "warnings": []}, 400 if errors else 200)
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
            new = [one for one in objects if one["oid"] not in hub.blobs]
            if sum(one["size"] for one in new) + sum(map(len, hub.blobs.values())) > hub.quota:
                message = "Private repository storage limit reached, please upgrade your plan"
                return self.answer({"error": message}, 403, X_Error_Message=message)
            for one in new:
                one["actions"] = {"upload": {"href": f"{hub.url}/{one['oid']}"}}
            return self.answer({"objects": objects})
        if rest.startswith("/commit/"):
            return self.commit(hub, repo, *map(json.loads, body.splitlines()))
        siblings = [{"rfilename": path} for path in files]
        return self.answer({"id": repo, "sha": hub.sha(repo), "private": hub.private[repo], "siblings": siblings})

    def commit(self, hub, repo, header, *lines):
        hub.attempts += 1
        files, mishap = hub.files[repo], hub.mishaps.get(hub.attempts)
        if mishap == "rate limit":
            return self.answer({"error": "Too many requests"}, 429, RateLimit='"api";r=0;t=1')
        if mishap == "dropped":
            return self.connection.close()
        if mishap == "rival":
            files["theirs.txt"] = b"theirs"
        if header["value"].get("parentCommit", hub.sha(repo)) != hub.sha(repo):
            return self.answer({"error": "A commit has happened since. Please refresh and try again."}, 412)
        if len(lines) > MOST_FILES_A_COMMIT:  # the Hub's docs advise this limit, past which a commit may time out
            return self.answer({"error": "Gateway timeout"}, 504)
        for line in lines:
            change = line["value"]
            if line["key"] == "deletedFile":
                del files[change["path"]]
            else:
                files[change["path"]] = hub.blobs.get(change.get("oid")) or base64.b64decode(change["content"])
        hub.commits.append([line["value"]["path"] for line in lines])
        if mishap == "no answer":
            return self.connection.close()
        sha = hub.sha(repo)
        return self.answer({"commitUrl": f"{hub.url}/datasets/{repo}/commit/{sha}", "commitOid": sha})

    do_GET = do_HEAD = do_POST = do_PUT = route

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    print(Hub().url, TOKEN, flush=True)
    threading.Event().wait()

"""Uploading an output folder.

Data files have their content's hash in their names, and only the card says which of them are the dataset. So many files
can go up in several commits, which a later push need not repeat, and the commit with the card switches over at once.
"""

import json
import tempfile
import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from huggingface_hub import CommitOperation, CommitOperationAdd, CommitOperationDelete, HfApi, get_session
from huggingface_hub.errors import HfHubHTTPError, HTTPError, RepositoryNotFoundError
from huggingface_hub.utils import hf_raise_for_status, parse_ratelimit_headers

from hf_selection.data.defaults import MANIFEST_FILE
from hf_selection.data.stored import from_json
from hf_selection.publishing import card, folder
from hf_selection.publishing.manifest import Manifest

EXTRAS = {"removed": "removed", "report": folder.REPORT, "model": folder.MODEL}  # uploaded only on request
_UNFINISHED = ".hf_selection-upload.json"  # lists our files that no manifest does, while a push is in parts
_FILES_A_COMMIT = 50  # the Hub advises 100 at most
_RATE_LIMIT_TRIES = 4
_LONGEST_WAIT = 360  # seconds. The Hub's windows last five minutes.


def upload_folder(
    local: Path, repo_id: str, *, private: bool | None, token: str | None, extras: Collection[str]
) -> str:
    """Upload an output folder, with those of the `EXTRAS` that are named. Returns the commit's URL.

    Raises:
        ValueError, PermissionError, OSError: As for `push_to_hub`.
    """
    upload = _Upload(HfApi(token=token), local, _manifest_to_upload(local, extras), repo_id, private)
    tries = 0
    while True:
        tries += 1
        try:
            return upload.run()
        except (HTTPError, RuntimeError) as error:  # the second wraps what goes wrong with a large file
            cause = error.__cause__ if isinstance(error, RuntimeError) and error.__cause__ else error
            wait = _rate_limit_wait(cause)
            if wait is None or wait > _LONGEST_WAIT or tries == _RATE_LIMIT_TRIES:
                raise _explained(cause, upload) from error
            time.sleep(wait)


def _manifest_to_upload(local: Path, extras: Collection[str]) -> Manifest:
    manifest = folder.read_manifest(local)
    left_out = [path for name, path in EXTRAS.items() if name not in extras]
    files = [name for name in manifest.files if name.split("/")[0] not in left_out]
    for name in set(files) - {card.FILE}:
        if not (local / name).is_file() or not (local / name).resolve().is_relative_to(local.resolve()):
            raise ValueError(
                f"{MANIFEST_FILE} lists {name}, which is not a file in {local}. Run the command that wrote it again."
            )
    data_files = {config: splits for config, splits in manifest.data_files.items() if config not in left_out}
    return replace(manifest, files=files, data_files=data_files)


@dataclass(frozen=True)
class _Repository:
    """What a repository holds at one commit.

    Attributes:
        ours: Those of its files that an earlier push wrote.
    """

    commit: str | None
    files: set[str]
    ours: set[str]
    card: str | None
    manifest: Manifest | None


class _Upload:
    def __init__(self, api: HfApi, local: Path, manifest: Manifest, repo_id: str, private: bool | None) -> None:
        self.repo_id = repo_id
        self.has_sent_the_card = False
        self.has_switched = False
        self._api = api
        self._local = local
        self._manifest = manifest
        self._private = private
        self._parent: str | None = None

    def run(self) -> str:
        remote = self._open_repository()
        self._parent = remote.commit
        text = self._card(remote)
        self._validate(text)
        names = [name for name in self._manifest.files if name not in (card.FILE, MANIFEST_FILE)]
        data = [name for name in names if name.split("/")[0] in folder.DATA_FOLDERS.values()]
        new_data = [name for name in data if name not in remote.files]
        others = [name for name in names if name not in data]
        obsolete = sorted(remote.ours - {*self._manifest.files, _UNFINISHED})
        description = [
            CommitOperationAdd(card.FILE, text),
            CommitOperationAdd(MANIFEST_FILE, self._manifest.to_bytes()),
        ]
        unfinished = [_UNFINISHED] if _UNFINISHED in remote.files else []

        if len(new_data) + len(others) + len(obsolete) <= _FILES_A_COMMIT:
            return self._switch([*self._added(new_data + others), *description, *_deleted(obsolete + unfinished)])
        listing = CommitOperationAdd(_UNFINISHED, json.dumps(sorted({*remote.ours, *data})).encode())
        self._commit([listing], "Begin an upload of selected data")
        for part in _parts(new_data):
            self._commit(self._added(part), "Upload a part of selected data")
        url = self._switch([*self._added(others), *description])
        for part in _parts([*obsolete, _UNFINISHED]):
            url = self._commit(_deleted(part), "Delete the files of an earlier upload")
        return url

    def _open_repository(self) -> _Repository:
        try:
            info = self._api.dataset_info(self.repo_id)
        except RepositoryNotFoundError:
            self._validate(self._card(None))  # so that a card that the Hub refuses leaves no empty repository behind
            is_private = self._private is not False
            created = self._api.create_repo(self.repo_id, repo_type="dataset", private=is_private, exist_ok=True)
            self.repo_id = created.repo_id
            info = self._api.dataset_info(self.repo_id)
        if self._private and not info.private:
            raise ValueError(
                f"{self.repo_id} exists and is public. Make it private on the Hub first, or choose another name."
            )
        files = {sibling.rfilename for sibling in info.siblings or []}
        with tempfile.TemporaryDirectory() as scratch:
            copy = Path(scratch)
            for name in files & {card.FILE, MANIFEST_FILE, _UNFINISHED}:
                self._api.hf_hub_download(self.repo_id, name, repo_type="dataset", revision=info.sha, local_dir=copy)
            manifest = folder.existing_manifest(copy)
            ours = set(manifest.files if manifest else [])
            if _UNFINISHED in files:
                ours.update(from_json(json.loads((copy / _UNFINISHED).read_bytes()), list[str]))
            return _Repository(info.sha, files, ours & files, folder.existing_card(copy), manifest)

    def _card(self, remote: _Repository | None) -> bytes:
        if remote is not None and remote.card:
            return card.render_card(self._manifest, remote.card, remote.manifest)
        return card.render_card(replace(self._manifest, license_is_stated=False), folder.existing_card(self._local))

    def _validate(self, text: bytes) -> None:
        """Ask the Hub whether it would take a card. `DatasetCard.validate` would not use our endpoint."""
        request = {"content": text.decode(), "repoType": "dataset"}
        response = get_session().post(f"{self._api.endpoint}/api/validate-yaml", json=request)
        if response.status_code == 400:
            raise ValueError(f"The Hub would refuse the card's metadata, so nothing was uploaded: {response.text}")
        hf_raise_for_status(response)

    def _added(self, names: Sequence[str]) -> list[CommitOperation]:
        return [CommitOperationAdd(name, self._local / name) for name in names]

    def _switch(self, operations: list[CommitOperation]) -> str:
        additions = [operation for operation in operations if isinstance(operation, CommitOperationAdd)]
        self._api.preupload_lfs_files(self.repo_id, additions, repo_type="dataset", free_memory=False)
        self.has_sent_the_card = True
        url = self._commit(operations, "Upload selected data")
        self.has_switched = True
        return url

    def _commit(self, operations: list[CommitOperation], message: str) -> str:
        commit = self._api.create_commit(
            self.repo_id, operations, commit_message=message, repo_type="dataset", parent_commit=self._parent
        )
        self._parent = commit.oid
        return commit.commit_url


def _deleted(names: Sequence[str]) -> list[CommitOperation]:
    return [CommitOperationDelete(name) for name in names]


def _parts(names: list[str]) -> Iterator[list[str]]:
    return (names[start : start + _FILES_A_COMMIT] for start in range(0, len(names), _FILES_A_COMMIT))


def _rate_limit_wait(error: BaseException) -> float | None:
    """The seconds after which the Hub will answer again, if it has only asked us to slow down."""
    if not isinstance(error, HfHubHTTPError) or error.response.status_code != 429:
        return None
    limit = parse_ratelimit_headers(error.response.headers)
    retry_after = error.response.headers.get("Retry-After", "")
    if limit:
        return limit.reset_in_seconds
    return float(retry_after) if retry_after.isdigit() else None


def _explained(error: BaseException, upload: _Upload) -> OSError:
    status = error.response.status_code if isinstance(error, HfHubHTTPError) else None
    words = getattr(error, "server_message", None) or str(error).strip() or type(error).__name__
    said = f"The Hub said ({status}): {words}" if status else f"The connection failed: {words}"
    is_about_storage = any(word in words.lower() for word in ("storage", "quota"))
    if status == 401 or (status == 403 and not is_about_storage):
        remedy = "Run `hf auth login` with a token that may write there."
        return PermissionError(f"The push to {upload.repo_id} was refused. {remedy} {said}")
    if is_about_storage:
        remedy = "Free some of the account's storage, or push with `private=False`."
    elif status == 412:
        remedy = "Someone else changed the repository meanwhile. Push again."
    else:
        remedy = "The same push goes on from the files that are there."
    # After a timeout or an error of the server's own, a commit may have been made all the same.
    is_open = upload.has_sent_the_card and (status is None or status >= 500)
    state = "it may have gone through all the same" if is_open else "the dataset there is as it was"
    if upload.has_switched:
        state = "the new dataset is there, beside files of the earlier one"
    return OSError(f"The upload to {upload.repo_id} failed, and {state}. {remedy} {said}")

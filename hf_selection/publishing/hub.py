"""`push_to_hub`: one commit that holds the data, its card and its recipe."""

import tempfile
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import numpy as np
from datasets import Dataset, DatasetDict
from huggingface_hub import CommitOperation, CommitOperationAdd, CommitOperationDelete, HfApi
from huggingface_hub.errors import HfHubHTTPError, RemoteEntryNotFoundError, RepositoryNotFoundError

from hf_selection.comparison.result import Comparison
from hf_selection.core import processes
from hf_selection.core.columns import train_split, with_reasons
from hf_selection.core.files import scratch_folder
from hf_selection.publishing import card, folder, manifest
from hf_selection.publishing.manifest import Manifest, rows_that_stayed

EXTRAS = {"removed": "removed", "report": folder.REPORT, "model": folder.MODEL}  # uploaded only on request


def push_to_hub(
    dataset: Dataset | DatasetDict,
    repo_id: str,
    *,
    full: Dataset | DatasetDict | None = None,
    comparison: Comparison | None = None,
    private: bool | None = None,
    token: str | None = None,
    source: str | None = None,
    license: str | None = None,
    include_removed: bool = False,
    include_report: bool = False,
) -> str:
    """Upload a dataset as Parquet, with a card of what was removed or generated, and how. Returns the commit's URL.

    An existing card keeps its own text and metadata, and files that an earlier push did not write stay.

    Args:
        full: The rows before selection, for the counts.
        comparison: The result of `compare`, for the card.
        private: A new repository is private unless this is False. An existing one stays as it is.
        token: By default the one from `hf auth login`.
        source: Where the rows came from, if not from the Hub.
        license: The source's licence, such as "cc-by-4.0".
        include_removed: Also upload the removed rows, as the config "removed". This needs `full`.
        include_report: Also upload the report, which quotes removed rows.
    """
    facts = Manifest.of(dataset, full, comparison)
    facts.source, facts.license = source or facts.source, license or facts.license
    removed = _removed_rows(dataset, full, facts) if include_removed else None

    def upload() -> str:
        with scratch_folder() as draft:
            folder.write_dataset(draft, facts, dataset, removed)
            if include_report:
                from hf_selection.publishing.report import render_report

                (draft / folder.REPORT).write_text(render_report(facts, dataset, full), encoding="utf-8")
            folder.write_description(draft, facts, None)
            return push_folder(draft, repo_id, private=private, token=token, extras=EXTRAS)

    return processes.on_main(upload)


def push_folder(local: Path, repo_id: str, *, private: bool | None, token: str | None, extras: Collection[str]) -> str:
    """Upload an output folder, with those of the `EXTRAS` that are named."""
    facts = folder.read_manifest(local)
    left_out = [path for name, path in EXTRAS.items() if name not in extras]
    facts = replace(
        facts,
        files=[name for name in facts.files if name.split("/")[0] not in left_out],
        data_files={config: files for config, files in facts.data_files.items() if config not in left_out},
    )
    for name in facts.files:
        if not (local / name).is_file() or not (local / name).resolve().is_relative_to(local.resolve()):
            raise ValueError(
                f"{manifest.FILE} lists {name}, which is not a file in {local}. Run the command that wrote it again."
            )
    try:
        return _commit(HfApi(token=token), local, facts, repo_id, private)
    except (HfHubHTTPError, RuntimeError) as error:  # the second wraps what goes wrong with a large file
        cause = error if isinstance(error, HfHubHTTPError) else error.__cause__
        status = getattr(getattr(cause, "response", None), "status_code", "no answer")
        if status in (401, 403):
            raise PermissionError(
                f"The Hub refused the token ({status}) for {repo_id}. "
                "Run `hf auth login` with a token that may write there."
            ) from error
        raise OSError(
            f"The upload to {repo_id} failed ({status}), and no file there changed. Try again.\n{error}"
        ) from error


def _commit(api: HfApi, local: Path, facts: Manifest, repo_id: str, private: bool | None) -> str:
    try:
        info = api.dataset_info(repo_id)
    except RepositoryNotFoundError:
        repo_id = api.create_repo(repo_id, repo_type="dataset", private=private is not False, exist_ok=True).repo_id
        info = api.dataset_info(repo_id)
    if private and not info.private:
        raise ValueError(f"{repo_id} exists and is public. Make it private on the Hub first, or choose another name.")
    with tempfile.TemporaryDirectory() as remote:
        for name in (card.FILE, manifest.FILE):
            try:
                api.hf_hub_download(repo_id, name, repo_type="dataset", revision=info.sha, local_dir=remote)
            except RemoteEntryNotFoundError:
                continue
        earlier = Manifest.read(Path(remote, manifest.FILE)).files if Path(remote, manifest.FILE).exists() else []
        text = card.render_card(facts, folder.existing_card(Path(remote)) or folder.existing_card(local))
    contents = {name: local / name for name in facts.files} | {card.FILE: text, manifest.FILE: facts.to_bytes()}
    present = {sibling.rfilename for sibling in info.siblings or []}
    operations: list[CommitOperation] = [CommitOperationAdd(*item) for item in contents.items()]
    operations += [CommitOperationDelete(name) for name in earlier if name in present and name not in contents]
    commit = api.create_commit(
        repo_id, operations, commit_message="Upload selected data", repo_type="dataset", parent_commit=info.sha
    )
    return commit.commit_url


def _removed_rows(dataset: Dataset | DatasetDict, full: Dataset | DatasetDict | None, facts: Manifest) -> Dataset:
    stayed = None if full is None else rows_that_stayed(train_split(dataset), train_split(full))
    if full is None or stayed is None:
        raise ValueError(
            "To upload the removed rows, pass `full`, and select from a dataset with the `row_id` that `score` adds."
        )
    return with_reasons(train_split(full), np.array(["", " or ".join(facts.removed)], object)[(~stayed).astype(int)])

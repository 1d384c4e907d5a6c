"""`push_to_hub`: the data, its card and its recipe, as a dataset repository."""

import logging

from datasets import Dataset, DatasetDict

from hf_selection.comparison.result import Comparison
from hf_selection.data import recipe
from hf_selection.data.splits import train_split
from hf_selection.publishing import folder
from hf_selection.publishing.accounting import Accounting
from hf_selection.publishing.findings import leak_findings
from hf_selection.publishing.licenses import check_license
from hf_selection.publishing.manifest import Manifest
from hf_selection.publishing.upload import EXTRAS, upload_folder
from hf_selection.runtime import cache, processes
from hf_selection.selection.replay import replay

logger = logging.getLogger(__name__)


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
    """Upload a dataset as Parquet, with a card of what was removed or generated, and how.

    An existing card keeps its own text and metadata, and files that an earlier push did not write stay. A push that
    was cut short goes on from the files that it had uploaded.

    Args:
        dataset: The result.
        repo_id: Such as "me/curated".
        full: The rows before selection, for the counts. They are known by their content, in any order.
        comparison: The result of `compare`, for the card.
        private: A new repository is private unless this is False. An existing one stays as it is.
        token: By default the one from `hf auth login`.
        source: Where the rows came from, if not from the Hub.
        license: The source's licence: one of the Hub's ids, such as "cc-by-4.0", or a name in words.
        include_removed: Also upload the removed rows, each with its reason, as the config "removed". This needs `full`.
        include_report: Also upload the report, which quotes removed rows.

    Returns:
        The URL of the commit.

    Raises:
        ValueError: The result's rows cannot be found in `full`, or the Hub would not take the licence or the card.
        PermissionError: The Hub refused the token.
        OSError: The upload failed. The message has the Hub's own words.
    """
    check_license(license)
    if include_removed and full is None:
        raise ValueError("To upload the removed rows, pass `full`, the rows before selection.")

    def upload() -> str:
        accounting = None if full is None else Accounting.of(dataset, full)
        manifest = Manifest.of(dataset, accounting, comparison)
        manifest.source = source or manifest.source
        manifest.state_license(license)
        for finding in leak_findings(manifest.leaked):
            logger.warning("%s", finding)
        removed = None
        if accounting is not None and include_removed:
            steps = recipe.steps_since(accounting.full, train_split(dataset))
            reasons = replay(accounting.full, accounting.removed, steps)
            manifest.removed = reasons.counts()
            removed = reasons.removed_rows(accounting.full)
        with cache.scratch_folder() as draft:
            with cache.explaining_errors():
                folder.write_dataset(draft, manifest, dataset, removed)
                if include_report:
                    from hf_selection.publishing.report import render_report

                    page = render_report(manifest, train_split(dataset), accounting)
                    (draft / folder.REPORT).write_text(page, encoding="utf-8")
                folder.write_manifest(draft, manifest)
            return upload_folder(draft, repo_id, private=private, token=token, extras=EXTRAS)

    return processes.on_main(f"push {repo_id}", upload, str)

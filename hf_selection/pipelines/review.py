"""`review`: a person's verdicts on the labels of an audited folder, and the folder mended by them."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from datasets import Dataset, concatenate_datasets

from hf_selection.checks import labels
from hf_selection.data import recipe
from hf_selection.data.columns import keep_rows, with_columns
from hf_selection.data.extras import require_extra
from hf_selection.data.rows import read_column
from hf_selection.data.splits import dataset_dict, splits_of, with_train
from hf_selection.data.steps import CheckStep
from hf_selection.pipelines.auditor import Auditor
from hf_selection.pipelines.sources import Loaded
from hf_selection.publishing import folder as output
from hf_selection.publishing.manifest import Manifest
from hf_selection.publishing.tasks import AuditTask
from hf_selection.repair.relabel import with_original_labels
from hf_selection.repair.targets import original_column
from hf_selection.reviewing.log import VerdictLog
from hf_selection.reviewing.session import Session
from hf_selection.runtime import cache

if TYPE_CHECKING:
    from hf_selection.reviewing.page import Page

logger = logging.getLogger(__name__)


def review(folder: str | Path, *, model: str | Path | None = None, port: int | None = None) -> "Page":
    """Serve a page for verdicts on the labels in a folder that `audit` wrote. A notebook shows it inline.

    Each verdict is saved in the folder at once. A button on the page writes the folder anew, with its labels mended.

    Args:
        folder: The audited folder.
        model: The encoder, if the audit was given one from a local folder, whose place is not recorded.
        port: On the loopback address. By default the first free one from 7860.

    Returns:
        The page, which is served until its `close()` or the end of the program. Its address is its `url`.

    Raises:
        ImportError: The extra "review" is not installed.
        ValueError: The folder holds no checked labels.
    """
    require_extra("gradio", "review")
    from hf_selection.reviewing.page import Page

    reviewed = ReviewedFolder(Path(folder), model)
    page = Page(reviewed.session, reviewed.write)
    page.launch(port=port)
    return page


class ReviewedFolder:
    """An audited folder's rows as they came, and the review of those that were checked."""

    def __init__(self, folder: Path, model: str | Path | None = None) -> None:
        self._folder = folder
        self._manifest = manifest = output.read_manifest(folder)
        task = manifest.task
        check = recipe.last_of(manifest.steps, CheckStep)
        if not isinstance(task, AuditTask) or check is None or task.layout.label is None:
            raise ValueError(
                f"{folder} holds no checked labels. Give a folder that `hf-selection audit` wrote for some."
            )
        output.check_writable(folder)
        self._task = replace(
            task, model=str(model) if model else check.settings.model, revision=check.settings.revision
        )
        splits = splits_of(output.load_folder(folder))
        kept = splits["train"]
        self._is_checked = np.zeros(manifest.rows_in or len(kept), bool)
        self._is_checked[: len(kept)] = read_column(kept, "review_priority").is_valid().to_numpy()
        if manifest.removed:
            removed = output.load_folder(folder, "removed")["train"].select_columns(kept.column_names)
            splits["train"] = concatenate_datasets([kept, removed])
        self._data = dataset_dict({name: _as_it_came(rows, manifest, task) for name, rows in splits.items()})
        rows = dataset_dict(splits_of(self._data) | {"train": keep_rows(self._data["train"], self._is_checked)})
        try:
            inspection = labels.inspect(rows, self._task.check_settings())
        except OSError as error:
            raise ValueError(
                f"Could not load the encoder {self._task.model!r}. Give its folder as `model=`."
            ) from error
        self.session = Session(inspection, VerdictLog(folder))
        if self.session.verdicts_of_other_rows:
            logger.warning(
                "Verdicts on rows that are no longer there, and are not used: %d.", self.session.verdicts_of_other_rows
            )

    def write(self) -> list[str]:
        """Audit the rows again with the verdicts, relabel them, and replace the folder. Returns the summary."""
        train = self._data["train"]
        name = self._task.verified if self._task.is_reviewed else "verdict"
        while not self._task.is_reviewed and name in train.column_names:
            name = f"review_{name}"
        places = pa.array(np.cumsum(self._is_checked) - 1, mask=~self._is_checked)
        train = with_columns(train, {str(name): self.session.verdict_column().take(places)})
        manifest = self._manifest
        loaded = Loaded(with_train(self._data, train), manifest.source, manifest.license)
        call = manifest.call and manifest.call.splitlines()[-1]
        with cache.job():
            result = Auditor(loaded, replace(self._task, verified=name, is_reviewed=True)).run(call)
        result.save(
            self._folder, license=manifest.license if manifest.license_is_stated else None, command=manifest.command
        )
        return [*result.lines(most_details=0), "", f"Wrote {self._folder}."]


def _as_it_came(rows: Dataset, manifest: Manifest, task: AuditTask) -> Dataset:
    """Without what the audit added or changed."""
    earlier = manifest.steps[: task.steps_before]
    added = {name for step in manifest.steps[task.steps_before :] for name in step.columns} & set(rows.column_names)
    label = str(task.layout.label)
    if original_column(label) in added:
        rows = with_original_labels(rows, label)
    rows = rows.remove_columns(list(added))
    rows.info.description = ""
    recipe.record(rows.info, earlier)
    return rows

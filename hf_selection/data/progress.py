"""Progress bars."""

import os

from datasets.utils import tqdm


def progress_bar(label: str | None, total: int | None = None, unit: str = "rows") -> tqdm:
    """A bar that shows on the main process, once the work has taken a second. Without a label, it never does."""
    is_main = os.environ.get("RANK", "0") == "0"
    return tqdm(desc=label, total=total, unit=f" {unit}", delay=1, disable=label is None or not is_main)

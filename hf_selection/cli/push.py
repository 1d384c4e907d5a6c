"""`hf-selection push`."""

import argparse
from pathlib import Path

from hf_selection.core import processes
from hf_selection.publishing.hub import push_folder


def run(options: argparse.Namespace) -> list[str]:
    private = False if options.public else None
    url = processes.on_main(
        lambda: push_folder(Path(options.folder), options.repo_id, private=private, token=None, extras=options.include)
    )
    return [f"Uploaded {options.folder}: {url}"]

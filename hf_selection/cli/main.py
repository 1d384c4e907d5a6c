"""The command's entry point. Nothing heavy is imported before the arguments are parsed, so `--help` answers at once."""

import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from hf_selection.cli.parser import build_parser


def main(arguments: Sequence[str] | None = None) -> int:
    options = build_parser().parse_args(arguments)
    os.environ.setdefault("TQDM_DELAY", "2")  # the libraries would show a bar for every brief load and save
    try:
        lines = import_module(f"hf_selection.cli.{options.command}").run(options)
    except (ValueError, OSError, ImportError) as error:
        print(f"hf-selection: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("hf-selection: interrupted. The same command goes on from the last finished step.", file=sys.stderr)
        return 130
    if os.environ.get("RANK", "0") == "0":
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        # Rows are quoted, and a control character in one must not reach the terminal.
        print("\n".join("".join(c if c.isprintable() else " " for c in line) for line in lines))
    return 0

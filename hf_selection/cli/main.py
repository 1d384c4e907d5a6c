"""The command's entry point. Nothing heavy is imported before the arguments are parsed, so `--help` answers at once."""

import atexit
import gc
import io
import os
import re
import sys
from argparse import Namespace
from collections.abc import Sequence

from hf_selection.cli.parser import build_parser

_OBJECTS_BETWEEN_COLLECTIONS = 100_000


def run() -> int:
    """`main`, in a process of its own."""
    # A short command would spend a fifth of its time on searching the libraries' objects for garbage.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(_skip_last_collection)
    return main()


def _skip_last_collection() -> None:
    if "triton" not in sys.modules:  # which would list each of its objects as leaked
        gc.freeze()


def main(arguments: Sequence[str] | None = None) -> int:
    options = build_parser().parse_args(arguments)
    os.environ.setdefault("TQDM_DELAY", "2")  # the libraries would show a bar for every brief load and save
    try:
        from hf_selection.cli import commands

        lines = commands.run(options, _say)
    except (ValueError, OSError, ImportError) as error:
        print(f"hf-selection: {_with_flags(str(error), options)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("hf-selection: interrupted. The same command goes on from the last finished step.", file=sys.stderr)
        return 130
    _say(lines)
    return 0


def _say(lines: list[str]) -> None:
    from hf_selection.runtime import processes

    if processes.is_main():
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        print("\n".join(map(_printable, lines)), flush=True)


def _with_flags(message: str, options: Namespace) -> str:
    """Messages name an argument as Python does, `encoding='utf-16'`. Here that is --encoding utf-16."""

    def as_flag(argument: re.Match[str]) -> str:
        name, value = argument.groups()
        if not hasattr(options, name):
            return argument[0]
        words = re.findall(r"[^\s\[\]',]+", value)
        return " ".join([f"--{name.replace('_', '-')}", *words])

    return re.sub(r"`(\w+)=([^`]*)`", as_flag, message)


def _printable(line: str) -> str:
    """Rows are quoted, and a control character in one must not reach the terminal."""
    return "".join(character if character.isprintable() else " " for character in line)

"""The command's arguments. Nothing heavy is imported before they are parsed, so that `--help` answers at once."""

import argparse
import codecs
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from hf_selection import __version__

TRACKING_METHODS = ("soft", "clean", "most_forgotten", "forgotten")


def main(arguments: Sequence[str] | None = None) -> int:
    options = build_parser().parse_args(arguments)
    is_main = os.environ.get("RANK", "0") == "0"
    try:
        lines = import_module(f"hf_selection.cli.{options.command}").run(options)
    except (ValueError, OSError, ImportError) as error:
        print(f"hf-selection: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("hf-selection: interrupted. The same command goes on from the last finished step.", file=sys.stderr)
        return 130
    if is_main:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        # Rows are quoted, and a control character in one must not reach the terminal.
        print("\n".join("".join(c if c.isprintable() else " " for c in line) for line in lines))
    return 0


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="hf-selection", description="Choose, repair and publish training data.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)

    curate = _data_command(commands, "curate", "remove or regenerate the targets that their sources do not support")
    curate.add_argument("--source", default="abstract", help="the column of long texts (default: %(default)s)")
    curate.add_argument("--target", default="title", help="the column that they should support (default: %(default)s)")
    curate.add_argument(
        "--threshold", type=_threshold, help="the score that a row needs, from 0 to 1, or auto (default: 0.8)"
    )
    curate.add_argument(
        "--scorer", choices=["rouge", "rouge-idf", "entailment"], help="(default: rouge; for auto, rouge-idf)"
    )
    curate.add_argument(
        "--scorer-model", metavar="MODEL", help="for entailment (default: FacebookAI/roberta-large-mnli)"
    )
    curate.add_argument("--language", help="a Snowball stemmer, such as german (default: one for each script)")
    curate.add_argument("--no-stem", action="store_true", help="compare words as they are")
    again = curate.add_argument_group("regeneration")
    again.add_argument(
        "--regenerate", metavar="MODEL", help="train this model on the kept rows, and let it rewrite the others"
    )
    again.add_argument(
        "--on-unsupported",
        choices=["drop", "keep", "replace"],
        default="drop",
        help="when the new target fails too (default: %(default)s)",
    )
    again.add_argument("--candidates", type=_positive(int), help="generations a row to choose from (default: 5)")
    again.add_argument("--prompt", help="a template that holds {source} (default: by the kind of model)")
    _training_options(again, "3", "4", "4e-5", "256")

    prune = _data_command(commands, "prune", "keep the labelled rows most worth training on, and list suspect labels")
    prune.add_argument(
        "--text", nargs="+", action="extend", metavar="COLUMN", help="the text column, or two for pairs (default: text)"
    )
    prune.add_argument("--label", default="label", help="the column of classes (default: %(default)s)")
    prune.add_argument("--fraction", type=_share, help="the share of rows to keep (default: 0.5)")
    prune.add_argument(
        "--method",
        choices=[*TRACKING_METHODS, "covariance", "tfidf", "random"],
        default="soft",
        help="the last three need no training (default: %(default)s)",
    )
    prune.add_argument("--keep", choices=["lowest", "highest"], help="for covariance and tfidf (default: lowest)")
    prune.add_argument(
        "--model", help="the model to track (default: sentence-transformers/all-MiniLM-L6-v2), or to embed with"
    )
    _training_options(prune.add_argument_group("the tracked run"), "3 to 10, more for fewer rows", "32", "1e-4", "128")

    compare = commands.add_parser("compare", help="train on the result and on its controls, and say whether it helped")
    compare.add_argument("folder", metavar="DIR", help="written by curate or prune")
    compare.add_argument("--model", help="(default: the one that made DIR; else t5-small or all-MiniLM-L6-v2)")
    compare.add_argument("--seeds", type=_positive(int), default=3, help="(default: %(default)s)")
    compare.add_argument("--metric", help="the one to judge by (default: rouge1, or macro_f1)")
    _training_options(compare.add_argument_group("training"), *["as for DIR"] * 4)

    push = commands.add_parser("push", help="upload a result to the Hub")
    push.add_argument("folder", metavar="DIR", help="written by curate or prune")
    push.add_argument("repo_id", metavar="REPO_ID", help="such as me/curated")
    push.add_argument("--public", action="store_true", help="make a new repository public")
    push.add_argument(
        "--include",
        nargs="+",
        action="extend",
        choices=["removed", "report", "model"],
        default=[],
        help="also upload these",
    )
    return parser


def _data_command(commands: Any, name: str, summary: str) -> argparse.ArgumentParser:
    parser = commands.add_parser(name, help=summary, description=f"{summary.capitalize()}.")
    parser.add_argument(
        "data",
        metavar="DATA",
        help="a CSV, TSV, JSON, JSON Lines or Parquet file; a folder of them; a saved dataset; a Hub id",
    )
    parser.add_argument("--out", metavar="DIR", required=True, help="a new folder, or one that this command wrote")
    parser.add_argument("--encoding", type=_encoding, default="utf-8", help="of text files (default: %(default)s)")
    parser.add_argument("--config", help="of a Hub dataset")
    parser.add_argument("--license", help="the data's licence, for the card, such as cc-by-4.0")
    parser.add_argument("--seed", type=_seed, default=0, help="(default: %(default)s)")
    return parser


def _training_options(group: Any, epochs: str, batch_size: str, learning_rate: str, max_length: str) -> None:
    group.add_argument("--epochs", type=_positive(float), help=f"(default: {epochs})")
    group.add_argument("--batch-size", type=_positive(int), help=f"for each process (default: {batch_size})")
    group.add_argument("--learning-rate", type=_positive(float), help=f"(default: {learning_rate})")
    group.add_argument("--max-length", type=_positive(int), help=f"input tokens (default: {max_length})")


def _checked(kind: Any, is_valid: Any, wanted: str) -> Any:
    def parse(text: str) -> Any:
        try:
            if is_valid(value := kind(text)):
                return value
        except (ValueError, LookupError):
            pass
        raise argparse.ArgumentTypeError(f"must be {wanted}, not {text!r}")

    return parse


def _positive(kind: type) -> Any:
    return _checked(kind, lambda value: 0 < value < float("inf"), f"a {'whole ' * (kind is int)}number above 0")


_share = _checked(float, lambda value: 0 <= value <= 1, "a number from 0 to 1, such as 0.5")
_threshold = _checked(
    lambda text: text if text == "auto" else float(text),
    lambda value: value == "auto" or 0 <= value <= 1,
    "a number from 0 to 1, such as 0.8, or auto",
)
_seed = _checked(int, lambda value: 0 <= value < 2**32, "a whole number from 0")
_encoding = _checked(str, codecs.lookup, "an encoding, such as utf-16 or cp1252")

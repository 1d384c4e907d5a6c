"""The commands' arguments."""

import argparse
import codecs
from collections.abc import Callable
from typing import Any

from hf_selection import __version__
from hf_selection.core import defaults

TRACKING_METHODS = ("soft", "clean", "most_forgotten", "forgotten")
TRAINING_OPTIONS = ("epochs", "batch_size", "learning_rate", "max_length", "prompt")
_DEFAULT = "(default: %(default)s)"


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="hf-selection", description="Choose, repair and publish training data.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, add_arguments, summary in [
        ("curate", _curate, "Remove or regenerate the targets that their sources do not support."),
        ("prune", _prune, "Keep the labelled rows most worth training on, and list suspect labels."),
        ("compare", _compare, "Train on a result and on its controls, and say whether it helped."),
        ("push", _push, "Upload a result to the Hub."),
    ]:
        add_arguments(commands.add_parser(name, help=summary, description=summary))
    return parser


def training_options(values: dict[str, Any]) -> dict[str, Any]:
    """Those that are set."""
    return {name: values[name] for name in TRAINING_OPTIONS if values.get(name) is not None}


def _curate(parser: argparse.ArgumentParser) -> None:
    _data_arguments(parser)
    add = parser.add_argument
    add("--source", default="abstract", help=f"the column of long texts {_DEFAULT}")
    add("--target", default="title", help=f"the column that they should support {_DEFAULT}")
    add("--threshold", type=_threshold, help=f"the score to reach, 0 to 1, or auto (default: {defaults.THRESHOLD})")
    add("--scorer", choices=["rouge", "rouge-idf", "entailment"], help="(default: rouge; for auto, rouge-idf)")
    add("--scorer-model", metavar="MODEL", help=f"for entailment (default: {defaults.ENTAILMENT_MODEL})")
    add("--language", help="a Snowball stemmer, such as german (default: one for each script)")
    add("--no-stem", action="store_true", help="compare words as they are")
    add = parser.add_argument_group("regeneration").add_argument
    add("--regenerate", metavar="MODEL", help="train this model on the kept rows, and let it rewrite the others")
    add("--on-unsupported", choices=["drop", "keep", "replace"], default="drop", help=f"if that fails too {_DEFAULT}")
    add("--candidates", type=_count, help=f"generations a row to choose from (default: {defaults.CANDIDATES})")
    add("--prompt", help="a template that holds {source} (default: by the kind of model)")
    _training_arguments(add, defaults.FINETUNING)


def _prune(parser: argparse.ArgumentParser) -> None:
    _data_arguments(parser)
    add, methods = parser.add_argument, [*TRACKING_METHODS, "covariance", "tfidf", "random"]
    add("--text", nargs="+", action="extend", metavar="COLUMN", help="one column, or two for pairs (default: text)")
    add("--label", default="label", help=f"the column of classes {_DEFAULT}")
    add("--fraction", type=_share, help=f"the share of rows to keep (default: {defaults.FRACTION})")
    add("--method", choices=methods, default="soft", help=f"the last three need no training {_DEFAULT}")
    add("--keep", choices=["lowest", "highest"], help="for covariance and tfidf (default: lowest)")
    add("--model", help="the model to track, or to embed with (default: an English or a multilingual MiniLM)")
    add = parser.add_argument_group("the tracked run").add_argument
    _training_arguments(add, {"epochs": "3 to 10, more for fewer rows", **defaults.CLASSIFYING})


def _compare(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", metavar="DIR", help="written by curate or prune")
    add("--model", help=f"(default: the one that made DIR; else {defaults.SMALL_GENERATOR}, or as for prune)")
    add("--seeds", type=_count, default=3, help=_DEFAULT)
    add("--metric", help="the one to judge by (default: rouge1, or macro_f1)")
    add = parser.add_argument_group("training").add_argument
    _training_arguments(add, dict.fromkeys(TRAINING_OPTIONS, "as for DIR"))


def _push(parser: argparse.ArgumentParser) -> None:
    add, extras = parser.add_argument, ["removed", "report", "model"]
    add("folder", metavar="DIR", help="written by curate or prune")
    add("repo_id", metavar="REPO_ID", help="such as me/curated")
    add("--public", action="store_true", help="make a new repository public")
    add("--include", nargs="+", action="extend", choices=extras, default=[], help="also upload these")


def _data_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", metavar="DATA", help="a CSV, TSV, JSON(L) or Parquet file; a folder of them; a saved dataset; a Hub id")
    add("--out", metavar="DIR", required=True, help="a new folder, or one that this command wrote")
    add("--encoding", type=_encoding, default="utf-8", help=f"of text files {_DEFAULT}")
    add("--config", help="of a Hub dataset")
    add("--license", help="the data's licence, for the card, such as cc-by-4.0")
    add("--seed", type=_seed, default=0, help=_DEFAULT)


def _training_arguments(add: Callable[..., Any], shown: dict[str, Any]) -> None:
    add("--epochs", type=_positive, help=f"(default: {shown['epochs']})")
    add("--batch-size", type=_count, help=f"for each process (default: {shown['batch_size']})")
    add("--learning-rate", type=_positive, help=f"(default: {shown['learning_rate']})")
    add("--max-length", type=_count, help=f"input tokens (default: {shown['max_length']})")


def _checked(kind: Callable[[str], Any], is_valid: Callable[[Any], Any], wanted: str) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        try:
            if is_valid(value := kind(text)):
                return value
        except (ValueError, LookupError):
            pass
        raise argparse.ArgumentTypeError(f"must be {wanted}, not {text!r}")

    return parse


_count = _checked(int, lambda value: value > 0, "a whole number above 0")
_positive = _checked(float, lambda value: 0 < value < float("inf"), "a number above 0")
_share = _checked(float, lambda value: 0 <= value <= 1, "a number from 0 to 1, such as 0.5")
_threshold = _checked(
    lambda text: text if text == "auto" else float(text),
    lambda value: value == "auto" or 0 <= value <= 1,
    "a number from 0 to 1, such as 0.8, or auto",
)
_seed = _checked(int, lambda value: 0 <= value < 2**32, "a whole number from 0")
_encoding = _checked(str, codecs.lookup, "an encoding, such as utf-16 or cp1252")

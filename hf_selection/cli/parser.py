"""The commands' arguments."""

import argparse
import codecs
import shlex
from collections.abc import Callable
from typing import get_args

from hf_selection import __version__
from hf_selection.data import defaults

_DEFAULT = "(default: %(default)s)"
_PATH_OPTIONS = ("model", "regenerate", "mask", "scorer_model")


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="hf-selection", description="Choose, repair and publish training data.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, add_arguments, summary in [
        ("audit", _audit, "Say what is wrong with a dataset, and with --fix apply the safe repairs."),
        ("review", _review, "Give verdicts on an audit's doubtful labels, and mend the others by them."),
        ("curate", _curate, "Remove or regenerate the targets that their sources do not support."),
        ("prune", _prune, "Keep the labelled rows most worth training on, and list suspect labels."),
        ("compare", _compare, "Train on a result and on its controls, and say whether it helped."),
        ("push", _push, "Upload a result to the Hub."),
    ]:
        add_arguments(commands.add_parser(name, help=summary, description=summary))
    return parser


def command_line(options: argparse.Namespace) -> str:
    """The command with the options that differ from their defaults, and without local paths."""
    from hf_selection.data.stored import public_name

    data = public_name(options.data)
    words = [options.command, f"./{data}" if data.startswith("-") else data, "--out", "selected"]
    usual = vars(build_parser().parse_args(words))
    for name, value in vars(options).items():
        if name in ("data", "out") or value == usual[name]:
            continue
        if name == "server":  # its address is the user's own business
            value = "URL"
        for one in value if isinstance(value, list) else [value]:
            words += _option_words(name, public_name(one) if name in _PATH_OPTIONS else one)
    return shlex.join(["hf-selection", *words])


def _option_words(name: str, value: object) -> list[str]:
    flag = f"--{name.replace('_', '-')}"
    if value is True:
        return [flag]
    return [f"{flag}={value}"] if str(value).startswith("-") else [flag, str(value)]


def _audit(parser: argparse.ArgumentParser) -> None:
    _data_arguments(parser)
    parser.add_argument("--fix", action="store_true", help="remove bad rows of train, and relabel where that is safe")
    add = parser.add_argument_group("columns, where their names are not the usual ones").add_argument
    add("--text", nargs="+", action="extend", metavar="COLUMN", help="of texts, words or chats; two for labelled pairs")
    add("--label", metavar="COLUMN", help="of classes or tags")
    add("--source", metavar="COLUMN", help="of prompts or other inputs")
    add("--target", metavar="COLUMN", help="of what should go with them")
    add("--vectors", metavar="COLUMN", help="of ready vectors, such as those of images")
    add = parser.add_argument_group("labels").add_argument
    add("--verified", metavar="COLUMN", help="with a person's label, empty where unchecked")
    add("--trusted", metavar="SPLIT", help="whose labels are right")
    add("--missing-labels", nargs="+", action="extend", metavar="VALUE", help="what stands for no label, such as -1")
    add("--model", help="the sentence encoder (default: an English or a multilingual MiniLM)")


def _review(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", metavar="DIR", help="written by audit")
    add("--port", type=_port, help="of the page, on 127.0.0.1 (default: the first free one from 7860)")
    add("--model", help="the audit's encoder, if that was a local folder")
    add("--rows", type=_count, default=100, help=f"to export {_DEFAULT}")
    add("--encoding", type=_encoding, default="utf-8", help=f"of verdicts in a text file {_DEFAULT}")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--export", metavar="FILE.xlsx", help="write the next rows to a spreadsheet, in place of serving the page")
    add("--verdicts", metavar="FILE", help="take the verdicts in that spreadsheet, and write the mended DIR")


def _curate(parser: argparse.ArgumentParser) -> None:
    _data_arguments(parser)
    add = parser.add_argument
    add("--source", default="abstract", help=f"the column of long texts {_DEFAULT}")
    add("--target", help="the column that they should support (default: title; of chats, their last answer)")
    add(
        "--threshold",
        type=_threshold,
        help=f"the score to reach, or auto (default: {defaults.THRESHOLD} for titles, else auto)",
    )
    add("--scorer", choices=get_args(defaults.ScorerName), help="(default: the cheapest that suits the data)")
    add("--scorer-model", metavar="MODEL", help="for similarity, likelihood or entailment")
    add("--language", help="a Snowball stemmer, such as german (default: one for each script)")
    add("--no-stem", action="store_true", help="compare words as they are")
    add = parser.add_argument_group("regeneration").add_argument
    add("--regenerate", metavar="MODEL", help="train this model on the kept rows, and let it rewrite the others")
    add("--server", metavar="URL", help="an OpenAI-compatible server that has that model, which is then not trained")
    add("--mask", metavar="MODEL", help="instead, train this model with no loss on the words that a source lacks")
    choices = get_args(defaults.OnUnsupported)
    add("--on-unsupported", choices=choices, default="drop", help=f"if that fails too {_DEFAULT}")
    add("--candidates", type=_count, help=f"generations a row to choose from (default: {defaults.CANDIDATES})")
    add("--prompt", help="a template that holds {source} (default: by the kind of model)")
    _training_arguments(add, defaults.FINETUNING._asdict())


def _prune(parser: argparse.ArgumentParser) -> None:
    _data_arguments(parser)
    add = parser.add_argument
    methods = [*get_args(defaults.TrackedMethod), *get_args(defaults.UntrackedMethod)]
    add("--text", nargs="+", action="extend", metavar="COLUMN", help="one column, or two for pairs (default: text)")
    add("--label", default="label", help=f"the column of classes {_DEFAULT}")
    add("--missing-labels", nargs="+", action="extend", metavar="VALUE", help="what stands for no label, such as -1")
    add("--fraction", type=_fraction, help=f"the share of rows to keep (default: {defaults.FRACTION})")
    add("--method", choices=methods, default="soft", help=f"the last three need no training {_DEFAULT}")
    add("--keep", choices=get_args(defaults.Direction), help="for covariance and tfidf (default: lowest)")
    add("--model", help="the model to track, or to embed with (default: an English or a multilingual MiniLM)")
    add = parser.add_argument_group("the tracked run").add_argument
    _training_arguments(add, defaults.CLASSIFYING._asdict() | {"epochs": "3 to 10, more for fewer rows"})


def _compare(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", metavar="DIR", help="written by audit, curate or prune")
    add("--model", help=f"(default: the one that made DIR; else {defaults.SMALL_GENERATOR}, or as for prune)")
    add("--seeds", type=_count, default=3, help=_DEFAULT)
    add("--candidates", type=_count, default=1, help="beams to choose each title from, as regeneration does")
    add("--metric", help="the one to judge by (default: rouge1, or macro_f1)")
    add = parser.add_argument_group("training").add_argument
    _training_arguments(add, dict.fromkeys(defaults.Hyperparameters._fields, "as for DIR"))


def _push(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    extras = ["removed", "report", "model"]
    add("folder", metavar="DIR", help="written by audit, curate or prune")
    add("repo_id", metavar="REPO_ID", help="such as me/curated")
    add("--public", action="store_true", help="make a new repository public")
    add("--include", nargs="+", action="extend", choices=extras, default=[], help="also upload these")


def _data_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    kinds = "a CSV, JSON, Parquet, RIS or spreadsheet file; a folder or archive of them; a saved dataset; a Hub id"
    add("data", metavar="DATA", help=kinds)
    add("--out", metavar="DIR", required=True, help="a new folder, or one that this command wrote")
    add("--encoding", type=_encoding, default="utf-8", help=f"of text files {_DEFAULT}")
    add("--columns", nargs="+", action="extend", metavar="NAME", help="in their order, for files without a header")
    add("--config", help="of a Hub dataset")
    add("--license", help="the data's licence, for the card, such as cc-by-4.0")
    add("--seed", type=_seed, default=0, help=_DEFAULT)


def _training_arguments(add: Callable[..., object], shown: dict[str, object]) -> None:
    add("--epochs", type=_positive, help=f"(default: {shown['epochs']})")
    add("--batch-size", type=_count, help=f"for each process (default: {shown['batch_size']})")
    add("--learning-rate", type=_positive, help=f"(default: {shown['learning_rate']})")
    add("--max-length", type=_count, help=f"input tokens (default: {shown['max_length']})")
    add("--shard", action="store_true", help="divide the model among the processes of a launch, by FSDP2")


def _checked[T](kind: Callable[[str], T], is_valid: Callable[[T], object], wanted: str) -> Callable[[str], T]:
    def parse(text: str) -> T:
        try:
            value = kind(text)
            if is_valid(value):
                return value
        except ValueError, LookupError:
            pass
        raise argparse.ArgumentTypeError(f"must be {wanted}, not {text!r}")

    return parse


def _threshold(text: str) -> float | str:
    number = _checked(float, lambda value: 0 <= value <= 1, "a number from 0 to 1, such as 0.8, or auto")
    return text if text == "auto" else number(text)


_count = _checked(int, lambda value: value > 0, "a whole number above 0")
_port = _checked(int, lambda value: 0 < value < 65536, "a port, from 1 to 65535")
_positive = _checked(float, lambda value: 0 < value < float("inf"), "a number above 0")
_fraction = _checked(float, lambda value: 0 <= value <= 1, "a number from 0 to 1, such as 0.5")
_seed = _checked(int, lambda value: 0 <= value < 2**32, "a whole number from 0")
_encoding = _checked(str, codecs.lookup, "an encoding, such as utf-16 or cp1252")

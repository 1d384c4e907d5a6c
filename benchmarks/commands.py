"""Each command from start to exit: commands.py [--rows N] [WORD OF A LINE ...]

Those that need no model run on 100 rows and on 16,000, beyond which rows are repeated; the others on N and 10 N.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from common import at_two_sizes, corpus, measure, on_disk, stand_in_hub
from tasks import MODEL

OURS = [sys.executable, "-m", "hf_selection"]
PEER = [sys.executable, Path(__file__).with_name("peers.py")]


def uncached(folder):
    """Our command with a new cache at each call, as it would otherwise find its finished runs and generations."""
    return ["sh", "-c", 'HF_DATASETS_CACHE="$0/$$" exec "$@"', folder, *OURS]


def without_models(count):
    folder = Path(tempfile.mkdtemp(dir=scratch))
    rows = on_disk(corpus("arxiv").select_columns(["abstract", "title"]), folder, count)
    rows = rows.add_column("label", [number % 7 for number in range(count)])
    rows.to_csv(csv := folder / "rows.csv")
    rows.to_json(jsonl := folder / "rows.jsonl")
    script, by_tfidf = "a script on `datasets` and {}".format, ["--text", "abstract", "--method", "tfidf"]
    hub = ["env", f"HF_ENDPOINT={address}", f"HF_TOKEN={token}", "HF_HUB_DISABLE_XET=1"]
    return {
        **{
            f"`curate`, from {kind}": (
                [*OURS, "curate", file, "--out", folder / "curated"],
                script("rouge-score-rs"),
                [*PEER, "curate", file, folder / "peer"],
            )
            for kind, file in {"CSV": csv, "JSON Lines": jsonl}.items()
        },
        "`prune --method tfidf`": (
            [*OURS, "prune", csv, *by_tfidf, "--out", folder / "pruned"],
            script("scikit-learn"),
            [*PEER, "prune", csv, folder / "peer"],
        ),
        "`audit` of pairs": (
            [*OURS, "audit", csv, "--source", "abstract", "--target", "title", "--out", folder / "audited"],
        ),
        "`push`": ([*hub, *OURS, "push", folder / "curated", "me/rows"],),
    }


def classifying(count):
    folder = Path(tempfile.mkdtemp(dir=scratch))
    corpus("sst2").take(count).to_csv(folder / "rows.csv")
    return {
        "`prune`": ([*OURS, "prune", folder / "rows.csv", "--model", MODEL, "--epochs", 3, "--out", folder / "out"],),
        "`compare`": ([*uncached(folder), "compare", folder / "out"],),
    }


def auditing(count):
    folder = Path(tempfile.mkdtemp(dir=scratch))
    corpus("noisy_ag_news").select_columns(["text", "label"]).take(count).to_csv(folder / "rows.csv")
    export = ["sh", "-c", 'exec "$@" --export "$0/$$.xlsx"', folder, *OURS]
    return {
        "`audit` of labels": ([*uncached(folder), "audit", folder / "rows.csv", "--out", folder / "out"],),
        "`review --export`": ([*export, "review", folder / "out"],),
    }


def generating(count):
    folder = Path(tempfile.mkdtemp(dir=scratch))
    corpus("scitldr").take(count).to_json(folder / "rows.jsonl")
    words = ["curate", folder / "rows.jsonl", "--regenerate", "google-t5/t5-small", "--epochs", 1]
    return {"`curate --regenerate`": ([*uncached(folder), *words, "--out", folder / "out"],)}


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rows", type=int, default=16_000)
parser.add_argument("only", nargs="*")
options = parser.parse_args()
print(f"`--help` takes {measure([*OURS, '--help'])[0]:.2f} s.")
with tempfile.TemporaryDirectory() as scratch, stand_in_hub() as (address, token):
    at_two_sizes(without_models, 100, options.rows, options.only)
    at_two_sizes(classifying, 300, 3000, options.only)
    at_two_sizes(auditing, 300, 3000, options.only)
    at_two_sizes(generating, 12, 120, options.only)

"""Finding copies: planted ones, those in public corpora, and the speed beside rensa and datasketch."""

import re
import sys
import tempfile
from collections import defaultdict
from itertools import pairwise

import datasets
import datasketch
import numpy as np
import pyarrow as pa
import rensa
from common import corpus, measure, on_disk, show, side_by_side

import hf_selection as hfs
from hf_selection.data.defaults import OVERLAP
from hf_selection.text.tokenizer import Tokenizer


def edited(text, kind, rng, gap):
    words = text.split(gap) if gap else list(text)
    if kind == 0:
        words[rng.integers(len(words))] = "changed"
    return text.upper() if kind == 1 else gap.join(words[: int(0.85 * len(words))] if kind == 2 else words)


def planted(name, split):
    """The abstracts, and after them an edited copy of every tenth: a word changed, upper case, or the last 15% cut."""
    texts = corpus(name, split)["abstract"][:]
    rng = np.random.default_rng(0)
    originals = np.arange(0, len(texts), 10)
    copies = [edited(texts[row], number % 3, rng, "" if name == "csl" else " ") for number, row in enumerate(originals)]
    return datasets.Dataset.from_dict({"text": texts + copies}), originals


def ours(rows):
    return hfs.find_duplicates(rows)["duplicate_group"][:]


def recall(groups, originals):
    return np.mean(
        [group is not None and group == groups[row] for row, group in zip(originals, groups[-len(originals) :])]
    )


def precision(rows, groups):
    """Of the rows that joined a group, by their exact overlap with its first row."""
    members = defaultdict(list)
    for text, group in zip(rows["text"], groups):
        if group is not None:
            tokens = Tokenizer(stem=False)(pa.array([text])).values.tolist()
            members[group].append(set(zip([0, *tokens], [*tokens, 0])))
    return np.mean(
        [len(first & one) / len(first | one) >= OVERLAP for first, *others in members.values() for one in others]
    )


def word_pairs(text):
    words = text.lower().split()
    return list(map(" ".join, pairwise(words)))


def by_rensa(rows, shingles=word_pairs, sketch=rensa.RMinHash.digest_matrix_from_token_sets_rho, bands=8):
    """Its batch calls give only whether a row has a copy, and confirm nothing."""
    matrix = sketch([shingles(text) for text in rows["text"][:]], 64, 0)
    return rensa.RMinHashLSH(OVERLAP, 64, bands).query_duplicate_flags_matrix_one_shot(matrix)


def by_datasketch(rows):
    index = datasketch.MinHashLSH(OVERLAP, 64, params=(16, 4))
    groups = []
    for row, sketch in enumerate(
        datasketch.MinHash.generator(
            ([one.encode() for one in word_pairs(text)] for text in rows["text"][:]), num_perm=64
        )
    ):
        groups.append(min(index.query(sketch), default=row))
        index.insert(row, sketch)
    return groups


def quality():
    show("corpus", "recall", "precision")
    for name, split in [("arxiv", "train"), ("ru_sci", "all"), ("csl", "test")]:
        rows, originals = planted(name, split)
        groups = ours(rows)
        show(name, f"{recall(groups, originals):.3f}", f"{precision(rows, groups):.3f}")
    show("corpus", "train rows", "the same words", "near copies", "in conflict", "test rows that leak")
    for name in ("banking77", "sst2", "noisy_ag_news"):
        data = datasets.DatasetDict({split: corpus(name, split) for split in ("train", "test")})
        exact, near = (len(data["train"]) - len(hfs.deduplicate(data["train"], threshold=one)) for one in (1, OVERLAP))
        found = hfs.find_duplicates(data)
        show(
            name,
            len(data["train"]),
            exact,
            near - exact,
            sum(found["train"]["label_conflict"]),
            sum(found["test"]["leaked"]),
        )


def speed():
    rows, originals = planted("arxiv", "train")
    actions = {
        "ours": lambda: ours(rows),
        "rensa": lambda: by_rensa(rows, sketch=rensa.RMinHash.digest_matrix_from_token_sets, bands=16),
        "rensa, its fastest sketch, single words": lambda: by_rensa(rows, lambda text: text.lower().split()),
        "datasketch": lambda: by_datasketch(rows),
    }
    found = {name: action() for name, action in actions.items()}
    show("on 17,600 abstracts", "s", "recall", "rows marked")
    for name, seconds in side_by_side(actions).items():
        if "rensa" in name:
            shown = np.mean(found[name][-len(originals) :]), np.sum(found[name])
        else:
            groups = np.array([-1 - row if one is None else one for row, one in enumerate(found[name])])
            shown = (
                recall(found[name], originals),
                np.sum(np.unique(groups, return_counts=True)[1][np.unique(groups, return_inverse=True)[1]] > 1),
            )
        show(name, f"{seconds:.3f}", f"{shown[0]:.3f}", shown[1])


def size():
    words = [pa.array(re.split(" ", text)) for text in corpus("arxiv")["abstract"]]
    rng = np.random.default_rng(0)

    def shuffled(batch):
        lists = [words[number % len(words)] for number in batch["number"].to_numpy()]
        values = pa.concat_arrays([one.take(rng.permutation(len(one))) for one in lists])
        offsets = np.cumsum([0, *map(len, lists)]).astype(np.int32)
        return pa.table({"text": pa.compute.binary_join(pa.ListArray.from_arrays(offsets, values), " ")})

    with tempfile.TemporaryDirectory() as folder:
        numbers = on_disk(datasets.Dataset.from_dict({"number": np.arange(1_000_000)}), folder)
        million = numbers.with_format("arrow").map(shuffled, batched=True, new_fingerprint="shuffled").with_format(None)
        cases = {
            "a million different abstracts": million,
            "100,000 different ones": million.take(100_000),
            "100,000 copies of one": on_disk(million.take(1).flatten_indices(), folder)
            .select([0] * 100_000)
            .flatten_indices(),
        }
        show("rows", "s", "MB")
        for name, rows in cases.items():
            show(name, *(f"{value:.2f}" for value in measure(lambda rows=rows: hfs.find_duplicates(rows))))


for part in sys.argv[1:] or ["quality", "speed", "size"]:
    globals()[part]()

"""Any sequence of what users do to a dataset between our calls. The tests follow each row by its `uid`."""

from datasets import concatenate_datasets
from hypothesis import strategies as st


def _halves_swapped(rows, seed):
    return concatenate_datasets(list(rows.train_test_split(0.5, seed=seed).values())[::-1]) if len(rows) > 1 else rows


OPERATIONS = {
    "shuffle": lambda rows, seed: rows.shuffle(seed=seed),
    "filter": lambda rows, seed: rows.filter(lambda _, place: place == 0 or (place + seed) % 3, with_indices=True),
    "select": lambda rows, seed: rows.select(range(min(seed, len(rows) - 1), len(rows))),
    "split": lambda rows, seed: rows.train_test_split(0.25, seed=seed)["train"] if len(rows) > 1 else rows,
    "concatenate": _halves_swapped,
    "map": lambda rows, seed: rows.map(lambda _: {"note": seed}),
    "flatten": lambda rows, seed: rows.flatten_indices(),
}
SEQUENCES = st.lists(st.tuples(st.sampled_from(sorted(OPERATIONS)), st.integers(0, 9)), max_size=3)


def reshaped(rows, sequence):
    for name, seed in sequence:
        rows = OPERATIONS[name](rows, seed)
    return rows

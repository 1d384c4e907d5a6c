import numpy as np
import pytest
from datasets import Dataset, DatasetDict
from hypothesis import given, settings
from hypothesis import strategies as st

import hf_selection as hfs
from hf_selection.data import recipe

LONG = [f"word{number}" for number in range(200)]


def groups(texts, **options):
    return hfs.find_duplicates(Dataset.from_dict({"text": texts}), **options)["duplicate_group"][:]


def overlap(one, other):
    first, second = (set(zip(["", *text.split()], [*text.split(), ""])) for text in (one, other))
    return len(first & second) / len(first | second)


@pytest.mark.parametrize(
    ("one", "other", "are_copies"),
    [
        ("Where is my card?", " where is  my card", True),
        ("<p>An e-mail</p>", "An e mail", True),
        ("Где моя карта?", "где моя КАРТА", True),
        (
            "我们提出了一种新的方法来选择训练数据并加以验证",
            "我们提出了一种新的方法来选择训练数据并加以检验。"[:22],
            True,
        ),
        (" ".join(LONG), " ".join(LONG[:170]), True),
        ("👍", "👍 ", True),
        (" ".join(LONG), " ".join(LONG[:100]), False),
        ("How do I lock my card?", "How do I unlock my card?", False),
        ("dog bites man", "man bites dog", False),
        ("What is 2+2?", "What is 2-2?", False),
        ("Learn C++", "Learn C#", False),
        ("so good 😀", "so good 😡", False),
        ("👍", "👎", False),
        ("", None, False),
    ],
    ids=range(14),
)
def test_what_a_copy_is(one, other, are_copies):
    assert groups([one, "something else", other]) == ([0, None, 0] if are_copies else [None] * 3)


def test_a_chain_of_edits_does_not_join_unlike_rows():
    texts = [" ".join(LONG[start : start + 100]) for start in range(0, 100, 8)]
    found = groups(texts)
    assert found[:4] == [0, 0, 1, 1]
    assert len(set(found)) > 5


@settings(max_examples=25)
@given(st.integers(0, 2**32), st.sampled_from([0.5, 0.75, 0.9, 1]))
def test_groups_are_those_of_comparing_all_pairs(seed, threshold):
    rng = np.random.default_rng(seed)
    texts = [" ".join(rng.choice(LONG, rng.integers(3, 60))) for _ in range(15)]
    texts += [" ".join(word if rng.random() > 0.04 else "x" for word in text.split()) for text in rng.choice(texts, 20)]
    leaders = []
    for row, text in enumerate(texts):
        alike = (one for one in sorted(set(leaders)) if overlap(text, texts[one]) >= threshold)
        leaders.append(next(alike, row))
    repeated = sorted({one for one in leaders if leaders.count(one) > 1})
    assert groups(texts, threshold=threshold) == [repeated.index(one) if one in repeated else None for one in leaders]


def test_leaks_go_evaluation_rows_stay_and_conflicts_keep_each_label():
    train = Dataset.from_dict(
        {"text": ["a", "b", "b", "b", "c", "d", "d"], "label": ["x", "x", "X", "y", "x", None, "x"]}
    )
    test = Dataset.from_dict({"text": ["A", "a", "e"], "label": ["x"] * 3})
    data = DatasetDict(test=test, train=train)
    found = hfs.find_duplicates(data)
    assert list(found) == ["test", "train"]
    assert (found["train"]["duplicate_group"][:], found["test"]["duplicate_group"][:]) == (
        [0, 1, 1, 1, None, 2, 2],
        [0, 0, None],
    )
    assert (found["train"]["leaked"][:], found["test"]["leaked"][:]) == ([True] + [False] * 6, [True, True, False])
    assert found["train"]["label_conflict"][:] == [False, True, True, True, False, False, False]
    kept = hfs.deduplicate(found)
    assert (kept["train"]["row_id"][:], len(kept["test"])) == ([1, 3, 4, 6], 3)
    assert recipe.steps_of(kept["train"])[-1].removed == {
        "a copy of an earlier row": 2,
        "a copy of an evaluation row": 1,
    }


def test_pairs_and_chats_must_agree_on_every_side():
    context = " ".join(LONG)
    pairs = Dataset.from_dict({"context": [context] * 3, "question": ["Who?", "When?", "who"]})
    assert hfs.find_duplicates(pairs, ["context", "question"])["duplicate_group"][:] == [0, None, 0]
    turns = [[("system", context), ("user", question), ("assistant", "Yes.")] for question in pairs["question"]]
    chats = Dataset.from_dict(
        {"messages": [[{"role": role, "content": text} for role, text in chat] for chat in turns]}
    )
    assert hfs.deduplicate(chats, "messages")["messages"][:] == chats["messages"][:2]


def test_many_copies_of_one_row_and_no_rows():
    assert groups(["the same"] * 100_000) == [0] * 100_000
    assert set(groups([" ".join([*LONG[:50], str(row)]) for row in range(5000)])) == {0}
    assert len(hfs.deduplicate(Dataset.from_dict({"text": ["a"]}).take(0))) == 0
    with pytest.raises(ValueError, match=r"from 0\.5 to 1"):
        groups(["a"], threshold=80)

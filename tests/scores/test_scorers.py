import numpy as np
import pytest
import tiny
import torch
from datasets import Dataset
from sklearn.feature_extraction.text import TfidfVectorizer
from transformers import AutoModel, AutoModelForSequenceClassification

import hf_selection as hfs
from hf_selection.text.passages import Passages
from hf_selection.text.tokenizer import Tokenizer


def numpy_covariances(vectors, size):
    batches = [np.cov(vectors[start : start + size]) for start in range(0, len(vectors), size)]
    return np.concatenate([(cov.sum(1) - cov.diagonal()) / (len(cov) - 1) if cov.ndim else [0] for cov in batches])


def three_ways(rows, scorer, column):
    """The column from `score`, checked against plain `map` and a stream."""
    values = hfs.score(rows, scorer)[column][:]
    assert rows.map(scorer.fitted(rows), batched=True, batch_size=8)[column][:] == pytest.approx(values, abs=1e-6)
    assert [row[column] for row in hfs.score(rows.to_iterable_dataset(), scorer)] == pytest.approx(values, abs=1e-6)
    return values


def test_tfidf_equals_scikit_learn():
    rows = tiny.labelled(41).shuffle(seed=0)
    matrix = TfidfVectorizer().fit_transform(f"{row['text']} {row['label']}" for row in rows)
    assert three_ways(rows, hfs.Tfidf(["text", "label"]), "tfidf") == pytest.approx([row.data.mean() for row in matrix])
    assert hfs.score(Dataset.from_dict({"text": [None, ""]}), hfs.Tfidf("text"))["tfidf"][:] == [0, 0]
    with pytest.raises(ValueError, match=r"scorer\.fit\(dataset\)"):
        rows.map(hfs.Tfidf("text"), batched=True)


def test_idf_weighted_recall_counts_rare_tokens_more():
    rows = Dataset.from_dict({"abstract": ["the cat", "the dog"], "title": ["the bird", "a dog"]})
    common, rare, unseen = 1, np.log(3 / 2) + 1, np.log(3) + 1
    weighted = three_ways(rows, hfs.RougeRecall(idf=True), "rouge_recall")
    assert weighted == pytest.approx([common / (common + unseen), rare / (rare + unseen)])


def test_covariance_equals_numpy_with_a_last_batch_of_one():
    rows = Dataset.from_dict({"vector": np.random.default_rng(0).normal(size=(17, 6))}).shuffle(seed=0)
    scorer, wanted = hfs.Covariance(vectors="vector", batch_size=4), numpy_covariances(np.array(rows["vector"][:]), 4)
    assert three_ways(rows, scorer, "covariance") == pytest.approx(wanted)
    ranks = hfs.score(rows, scorer)["covariance_rank"][:]
    assert ranks[:4] == ((wanted[:4].argsort().argsort() + 1) / 4).tolist()
    assert ranks[16] == 1


@pytest.mark.parametrize("encoder", [False, True])
def test_covariance_of_text(models, encoder):
    rows, model, tokenizer = tiny.labelled(10), AutoModel.from_pretrained(models["nli"]), tiny.tokenizer()
    ids = [tokenizer(text, add_special_tokens=encoder, return_tensors="pt").input_ids for text in rows["text"]]
    with torch.no_grad():
        vectors = np.array(
            [(model(row)[0] if encoder else model.get_input_embeddings()(row))[0].mean(0).numpy() for row in ids]
        )
    scorer = hfs.Covariance("text", model=models["nli"], batch_size=4, encoder=encoder)
    assert three_ways(rows, scorer, "covariance") == pytest.approx(numpy_covariances(vectors, 4), abs=1e-5)


@pytest.mark.parametrize("vectors", [[[1.0, 2.0], [1.0]], [[1.0, 2.0], None], [[1.0, 2.0], [1.0, None]]])
def test_covariance_refuses_broken_vectors(vectors):
    with pytest.raises(ValueError, match="one length"):
        hfs.score(Dataset.from_dict({"vector": vectors}), hfs.Covariance(vectors="vector"))


def test_entailment_also_tries_the_closest_sentences_of_a_long_source(tmp_path):
    sentences = [f"Title w{number} w{number + 20} w50 w51." for number in range(12)]
    source = " ".join(sentences)
    claim = "w9 w29 w50 w51 w2 w22 w7"
    passages = [source, sentences[9], " ".join(sentences[number] for number in (2, 7, 9))]
    assert Passages(sentences, Tokenizer()).closest(claim, (1, 3)) == passages[1:]

    folder = tiny.saved(tmp_path, seed=4, id2label={0: "entailment", 1: "neutral", 2: "other"}, initializer_range=1.0)
    model, tokenizer = AutoModelForSequenceClassification.from_pretrained(folder), tiny.tokenizer()
    each = [model(**tokenizer(one, claim, return_tensors="pt")).logits.softmax(-1)[0, 0].item() for one in passages]
    assert max(each) > each[0]
    rows = Dataset.from_dict({"abstract": ["w1", source, source], "title": ["w1", None, claim]})
    assert hfs.score(rows, hfs.Entailment(model=folder))["entailment"][2] == pytest.approx(max(each), abs=1e-4)


def test_entailment_takes_the_best_window_and_the_worst_sentence(models):
    model, tokenizer = AutoModelForSequenceClassification.from_pretrained(models["nli"]), tiny.tokenizer()

    def classes(source, target):
        return model(**tokenizer(source, target, return_tensors="pt")).logits.softmax(-1)[0].detach()

    sentences = ["Title " + "w2 " * 20 + ".", "Title " + "w3 " * 20 + "."]
    words = ["w1"] * 125 + ["w5"] * 40
    extra = [(" ".join(words), "w2"), ("w1", " ".join(sentences)), (None, "w1"), ("w1", "w2 " * 300)]
    rows = Dataset.from_list(
        tiny.pairs(6).to_list() + [{"abstract": source, "title": target} for source, target in extra]
    )
    wanted = torch.stack([classes(*row.values()) for row in rows.take(6)])
    by_window = max(classes(" ".join(window), "w2")[1] for window in (words[:125], words[109:]))
    by_sentence = min(classes("w1", sentence)[1] for sentence in sentences)
    by_part = min(classes("w1", "w2 " * count)[1] for count in (64, 44))
    scorer = hfs.Entailment(model=models["nli"])
    expected = [*wanted[:, 1].tolist(), by_window.item(), by_sentence.item(), 0, by_part.item()]
    assert three_ways(rows, scorer, "entailment") == pytest.approx(expected, abs=1e-4)
    assert hfs.score(rows, scorer)["entailed"][:6] == (wanted.argmax(1) == 1).tolist()
    with pytest.raises(ValueError, match="none is 'entailment'"):
        hfs.Entailment(model=models["bert"])


def test_new_weights_in_the_same_folder_are_not_served_from_the_cache(tmp_path):
    def scores(seed):
        folder = tiny.saved(tmp_path / "model", seed=seed, id2label={0: "entailment", 1: "not_entailment"})
        return hfs.score(tiny.pairs(4), hfs.Entailment(model=folder))["entailment"][:]

    assert scores(0) != scores(1)

import evaluate
import numpy as np
import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st
from rouge_score.rouge_scorer import RougeScorer
from transformers import EvalPrediction

import hf_selection as hfs


def test_rouge_equals_rouge_score_at_once_or_in_batches():
    predictions, references = ["the cats sat down", "", "a b c d"], ["the cat was sitting down", "x", "d a b"]
    scorer, metric = RougeScorer(["rouge1", "rouge2", "rougeL"], use_stemmer=True), hfs.TitleQuality()
    scores = list(map(scorer.score, references, predictions))
    wanted = {name: np.mean([score[name].fmeasure for score in scores]) for name in scores[0]}
    assert isinstance(metric, evaluate.Metric)
    assert metric.compute(predictions=predictions, references=references) == wanted
    metric.add_batch(predictions=predictions[:2], references=references[:2], sources=[["the cat", "sat down"], None])
    metric.add(prediction=predictions[2], reference=references[2], source="a b c")
    assert metric.compute() == wanted | {"unsupported": 2 / 3}


def test_other_scripts_score():
    assert hfs.TitleQuality().compute(predictions=["нейронные сети"], references=["Нейронная сеть"])["rouge2"] == 1


def test_bertscore_takes_an_empty_prediction(models):
    metric = hfs.TitleQuality(bertscore=models["bert"], bertscore_layer=1)
    assert metric.compute(predictions=["w1 w2", ""], references=["w1 w2", "w3"])["bertscore"] == pytest.approx(0.5)


def test_for_trainer_decodes_and_checks_the_order():
    rows, tokenizer = tiny.pairs(6), tiny.tokenizer()
    ids = np.pad(tokenizer(rows["title"][:]).input_ids, [(0, 0), (0, 2)], constant_values=-100)
    compute_metrics = hfs.TitleQuality().for_trainer(tokenizer, rows)
    assert compute_metrics(EvalPrediction(ids, ids)) == {"rouge1": 1, "rouge2": 1, "rougeL": 1, "unsupported": 1 / 3}
    with pytest.raises(ValueError, match="another order"):
        compute_metrics(EvalPrediction(ids[::-1], ids[::-1]))
    with pytest.raises(ValueError, match="predict_with_generate"):
        compute_metrics(EvalPrediction(np.zeros((6, 4, 9)), ids))


TEXTS = st.lists(st.sampled_from(["a", "b", "c", "d", "nets", "net"]), max_size=9).map(" ".join)


@given(st.lists(st.tuples(TEXTS, TEXTS), min_size=1, max_size=4))
def test_any_texts_score_as_in_rouge_score(pairs):
    scorer = RougeScorer(["rouge1", "rouge2", "rougeL"], use_stemmer=True)
    predictions, references = zip(*pairs)
    scores = list(map(scorer.score, references, predictions))
    wanted = {name: np.mean([score[name].fmeasure for score in scores]) for name in scores[0]}
    assert hfs.TitleQuality().compute(predictions=predictions, references=references) == pytest.approx(wanted)


def test_several_references_score_as_the_best_and_a_bare_string_is_one_text():
    references = [["dense nets", "sparse models"], ["a b c d", "d c b a x"], "x y"]
    predictions = ["sparse models", "c b a", "x"]
    scorer, metric = RougeScorer(["rouge1", "rouge2", "rougeL"], use_stemmer=True), hfs.TitleQuality()
    scores = [scorer.score_multi(np.ravel(texts), text) for texts, text in zip(references, predictions)]
    wanted = {name: np.mean([score[name].fmeasure for score in scores]) for name in scores[0]}
    assert metric.compute(predictions=predictions, references=references) == pytest.approx(wanted)
    metric.add_batch(predictions=predictions, references=references)
    assert metric.compute() == pytest.approx(wanted)
    assert metric.compute(predictions="sparse nets", references="sparse models")["rouge1"] == 0.5


def test_for_trainer_takes_batches_that_were_not_concatenated():
    rows, tokenizer = tiny.pairs(6), tiny.tokenizer()
    ids = np.array(tokenizer(rows["title"][:]).input_ids)
    batches = [ids[:4], np.pad(ids[4:], [(0, 0), (0, 2)], constant_values=-100)]
    assert hfs.TitleQuality().for_trainer(tokenizer, rows)(EvalPrediction(batches, batches))["unsupported"] == 1 / 3


def test_in_evaluate_combine():
    combined = evaluate.combine([hfs.TitleQuality()])
    combined.add(prediction="a b", reference="a b")
    combined.add_batch(predictions=["c"], references=["d"])
    assert combined.compute(sources=["a b", "d"]) == {"rouge1": 0.5, "rouge2": 0.5, "rougeL": 0.5, "unsupported": 0.5}


def test_rouge_l_of_long_texts():
    words = [f"w{number}" for number in range(8000)]
    halves_swapped = " ".join(words[3000:] + words[:3000])
    assert hfs.TitleQuality().compute(predictions=[halves_swapped], references=[" ".join(words)])["rougeL"] == 5 / 8

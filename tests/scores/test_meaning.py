"""`Similarity`, `Likelihood`, and choosing a scorer for pairs."""

import numpy as np
import pytest
import tiny
import torch
import trainers
from datasets import Dataset
from transformers import AutoModel, AutoModelForSeq2SeqLM

import hf_selection as hfs
from hf_selection.data.rows import Rows


def test_similarity_is_the_cosine_of_mean_states_and_reads_all_of_a_long_text(models):
    rows = Dataset.from_dict({"a": ["w1 w2 w3", "w4 " * 127 + "w9 " * 127, ""], "b": ["w2 w7", "w9 " * 127, "w1"]})
    scorer = hfs.Similarity("a", "b", models["nli"])
    encoder, tokenizer = AutoModel.from_pretrained(models["nli"]), tiny.tokenizer()

    def vector(text):
        return torch.nn.functional.normalize(encoder(**tokenizer([text], return_tensors="pt"))[0].mean(1))

    windows = vector("w4 " * 127) + vector("w9 " * 127)
    pairs = [(vector("w1 w2 w3"), vector("w2 w7")), (windows, vector("w9 " * 127))]
    expected = [*(torch.cosine_similarity(*pair).item() for pair in pairs), 0]
    assert hfs.score(rows, scorer)["similarity"][:] == pytest.approx(expected, abs=2e-3)
    assert rows.map(scorer, batched=True)["similarity"][:] == pytest.approx(expected, abs=2e-3)


def test_likelihood_of_chats_matches_the_models_own_loss(tmp_path):
    model, tokenizer = trainers.llama(), tiny.chat_tokenizer()
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    rows = tiny.chats(5).add_item({"messages": [{"role": "user", "content": "w1"}]})
    scored = hfs.score(rows, hfs.Likelihood("messages", model=tmp_path))
    for row in scored.take(5):
        question, answer = row["messages"]
        prompts = [[question], [{"role": "user", "content": ""}]]
        prompts = [tokenizer.apply_chat_template(one, add_generation_prompt=True)["input_ids"] for one in prompts]
        given, alone = (trainers.token_losses(model, one, [*tokenizer.encode(answer["content"]), 2]) for one in prompts)
        line_end = trainers.token_losses(
            model, prompts[0], [*tokenizer.encode(answer["content"]), tiny.VOCABULARY["\n"]]
        )
        expected = (
            given.mean().item(),
            (alone - given).mean().item(),
            -torch.logaddexp(-given[-1], -line_end[-1]).item(),
        )
        assert (row["target_loss"], row["source_gain"], row["end_loss"]) == pytest.approx(expected, abs=1e-4)
    assert (scored[5]["source_gain"], scored[5]["target_loss"], scored[5]["stops_short"]) == (0, None, None)
    assert scored["messages"][:] == rows["messages"][:]
    assert "source_gain" in hfs.report(scored).html


def test_likelihood_by_an_encoder_decoder_and_of_long_rows(models):
    rows = tiny.pairs(4)
    scored = hfs.score(rows, hfs.Likelihood("abstract", "title", models["bart"]))
    model, tokenizer = AutoModelForSeq2SeqLM.from_pretrained(models["bart"]), tiny.tokenizer()
    batches = [tokenizer(row["abstract"], text_target=row["title"], return_tensors="pt") for row in rows]
    assert scored["target_loss"][:] == pytest.approx([model(**batch).loss.item() for batch in batches], abs=1e-4)
    for name in ("bart", "llama"):
        assert np.isfinite(
            hfs.Likelihood("a", "b", models[name])({"a": ["w1 " * 900], "b": ["w2 " * 900]})["source_gain"]
        )
    with pytest.raises(ValueError, match="does not predict text"):
        hfs.Likelihood("a", "b", models["bert"])


def test_recall_of_word_pairs_sees_the_order():
    batch = {"abstract": ["dog bites man"] * 3, "title": ["man bites dog", "dogs bite", "man"]}
    assert hfs.RougeRecall(ngram=2)(batch)["rouge_recall"].tolist() == [0, 1, 1]


def test_a_score_that_cannot_tell_is_refused():
    rows = Dataset.from_dict({"en": [f"house {row}x" for row in range(99)], "ru": [f"дом {row}я" for row in range(99)]})
    with pytest.raises(ValueError, match=r"does not tell real pairs from mismatched ones.*Similarity"):
        hfs.find_threshold(rows, hfs.RougeRecall("en", "ru", idf=True))
    with pytest.raises(ValueError, match="Judge them by meaning"):
        hfs.augment_with_generated(rows, list, source="en", target="ru")
    with pytest.raises(ValueError, match="too few"):
        hfs.curate(rows.take(5), source="en", target="ru")


def test_rivals_are_counted_from_the_side_that_has_fewer(models):
    rows = tiny.pairs(9)
    scorer = hfs.Similarity(model=models["nli"])
    crossed = {"abstract": np.repeat(rows["abstract"], 6).tolist(), "title": rows["title"][3:] * 9}
    to_targets = np.reshape(scorer(crossed)["similarity"], (9, 6))[:3]
    crossed = {"abstract": rows["abstract"][3:] * 3, "title": np.repeat(rows["title"][:3], 6).tolist()}
    to_sources = np.reshape(scorer(crossed)["similarity"], (3, 6))
    own = np.array(scorer(rows[:3])["similarity"])[:, None]
    pairs = Rows.of(rows, ["abstract", "title"])
    counts = scorer.nearer_rivals(pairs.subset(np.arange(3)), pairs.subset(np.arange(3, 9)))
    assert counts.tolist() == np.minimum((to_targets > own).sum(1), (to_sources > own).sum(1)).tolist()


def test_a_language_model_spares_answers_that_only_seem_off_topic(corpus):
    rows = corpus("halueval_general").take(100).map(lambda row: {"response": row["response"][:120]})
    answers = rows["response"][:]
    answers[:10] = answers[9::-1]
    result = hfs.curate(
        rows.remove_columns("response").add_column("response", answers), source="prompt", target="response"
    )
    removed = np.array(result.removed["row_id"])
    assert "a language model read" in str(result.findings[0])
    assert np.sum(removed < 10) >= 7 and np.sum(removed >= 10) <= 5
    assert min(result.data["similarity"]) < max(result.removed["similarity"])


@pytest.mark.parametrize(
    ("name", "split", "source", "target", "chosen"),
    [
        ("xquad_questions", "all", "translation.en", "translation.zh", "by meaning"),
        ("dialogsum", "validation", "dialogue", "summary", "by shared words"),
    ],
)
def test_curate_chooses_a_scorer_that_finds_swapped_targets(corpus, name, split, source, target, chosen):
    rows = corpus(name, split).shuffle(seed=0).take(400).flatten()
    targets = rows[target][:]
    targets[:40] = targets[39::-1]
    result = hfs.curate(rows.remove_columns(target).add_column(target, targets), source=source, target=target)
    removed = np.array(result.removed["row_id"])
    assert 2 * np.sum(removed < 40) / (len(removed) + 40) > 0.85
    assert chosen in str(result.findings[0])

import copy

import numpy as np
import oracle
import peft
import pyarrow as pa
import pytest
import tiny
import torch
from datasets import Dataset, DatasetDict
from transformers import GenerationConfig, Trainer

import hf_selection as hfs
from hf_selection.data import recipe
from hf_selection.models.beams import FOLDABLE, share_cross_attention
from hf_selection.models.generation import Generator
from hf_selection.models.inference import working_copy
from hf_selection.models.prompts import Prompter
from hf_selection.repair.consensus import choose
from hf_selection.runtime import cache
from hf_selection.text.tokenizer import Tokenizer


@pytest.fixture
def scripted(monkeypatch):
    """Augment five rows, with a model whose answer depends on the source's first word."""
    answers = {"w1": "w1 w2", "w3": "w40", "w5": ""}

    def batch(self, inputs):
        return [[answers[self.tokenizer.decode(ids[:1])]] for ids in inputs]

    monkeypatch.setattr(Generator, "_batch", batch)
    rows = Dataset.from_dict(
        {
            "abstract": ["w7", "w1 w2 w9", "w3", "w5", "[No abstract available]"],
            "title": ["w7", "old", "old", "old", "abstract"],
        }
    )

    def augment(change=lambda rows: rows, **options):
        return hfs.augment_with_generated(
            change(rows), tiny.model("Seq2SeqLM", "bart"), tiny.tokenizer(), candidates=1, **options
        )

    return augment


@pytest.mark.parametrize(
    ("choice", "titles", "generated", "recall"),
    [
        ("keep", ["w7", "w1 w2", "old", "old", "abstract"], [False, True, False, False, False], [1, 1, 0, 0, 1]),
        ("drop", ["w7", "w1 w2"], [False, True], [1, 1]),
        ("replace", ["w7", "w1 w2", "w40", "", "abstract"], [False, True, True, True, False], [1, 1, 0, 0, 1]),
    ],
)
def test_on_unsupported(scripted, choice, titles, generated, recall):
    result = scripted(on_unsupported=choice)
    assert (result["title"][:], result["generated"][:], result["rouge_recall"][:]) == (titles, generated, recall)
    assert result["original_title"][:] == ["w7", "old", "old", "old", "abstract"][: len(titles)]
    assert result.column_names[:2] == ["abstract", "title"] and result["row_id"][:] == list(range(len(titles)))


def test_other_splits_are_untouched_and_gain_the_columns(scripted):
    result = scripted(lambda rows: DatasetDict(train=rows.shuffle(seed=0), test=rows), on_unsupported="drop")
    assert result["test"].features == result["train"].features
    assert result["test"]["title"][:] == ["w7", "old", "old", "old", "abstract"]
    assert result["test"]["generated"][:] == [None] * 5
    assert sorted(result["train"]["title"]) == ["w1 w2", "w7"]


def test_a_second_pass_keeps_the_first_originals_and_stale_scores_go(scripted):
    first = scripted(lambda rows: hfs.score(rows, hfs.Tfidf("title")))
    assert [value is None for value in first["tfidf"]] == first["generated"][:]
    second = scripted(lambda _: first, on_unsupported="replace")
    assert (second["original_title"][1], second["generated"][:3]) == ("old", [False, True, True])


def test_list_targets_stay_lists_and_own_columns_are_safe(scripted):
    assert scripted(lambda rows: rows.map(lambda row: {"title": [row["title"]]}))["title"][1] == ["w1 w2"]
    with pytest.raises(ValueError, match="already has a column 'generated'"):
        scripted(lambda rows: rows.add_column("generated", [0] * 5))
    with pytest.raises(ValueError, match="from 0 to 1"):
        scripted(threshold=80)


def test_by_entailment_regenerates_what_is_not_entailed(models):
    scorer = hfs.Entailment(model=models["nli"])
    scored = hfs.score(tiny.pairs(12), scorer, hfs.RougeRecall())
    model = tiny.model("Seq2SeqLM", "bart")
    result = hfs.augment_with_generated(
        scored, model, tiny.tokenizer(), by=scorer, on_unsupported="replace", max_new_tokens=4
    )
    assert result["generated"][:] == [not entailed for entailed in scored["entailed"]] and any(result["generated"])
    fresh = hfs.score(result, scorer, hfs.RougeRecall())
    for column in ("entailment", "rouge_recall"):
        assert result[column][:] == pytest.approx(fresh[column][:], abs=1e-5)


@pytest.mark.parametrize(
    ("task", "kind", "prompt"),
    [
        *(("Seq2SeqLM", kind, "summarize: {}" if "t5" in kind else "{}") for kind in [*sorted(FOLDABLE), "umt5"]),
        *(("CausalLM", kind, "{}\n\nTitle:") for kind in ("gpt2", "llama")),
    ],
)
def test_titles_equal_stock_generate_row_by_row(task, kind, prompt):
    rows, model, tokenizer = tiny.pairs(13), tiny.model(task, kind), tiny.tokenizer()
    options = {
        "max_new_tokens": 6,
        "min_new_tokens": 2,
        "forced_eos_token_id": 2,
        "suppress_tokens": [0, 1, 3, 4, tiny.VOCABULARY["\n"]],
    }
    result = hfs.augment_with_generated(rows, model, tokenizer, on_unsupported="replace", candidates=1, **options)
    assert result["generated"][:] == [row % 3 == 0 for row in range(13)]
    for row in result.filter(lambda row: row["generated"]):
        ids = tokenizer(
            prompt.format(row["abstract"]), add_special_tokens=task == "Seq2SeqLM", return_tensors="pt"
        ).input_ids
        output = model.eval().generate(ids, num_beams=5, **options)[0, ids.shape[1] * (task == "CausalLM") :]
        assert row["title"] == tokenizer.decode(output, skip_special_tokens=True).strip()


@pytest.mark.parametrize("kind", sorted(FOLDABLE))
@pytest.mark.parametrize("attention", ["eager", "sdpa"])
def test_beams_share_one_cross_attention_cache_with_the_same_scores(kind, attention):
    stock = tiny.model("Seq2SeqLM", kind).eval()
    stock.set_attn_implementation(attention)
    shared, inputs = (
        copy.deepcopy(stock),
        tiny.tokenizer()(tiny.pairs(3)["abstract"][:], padding=True, return_tensors="pt"),
    )
    share_cross_attention(shared, 4)
    options = {"num_beams": 4, "max_new_tokens": 5, "return_dict_in_generate": True, "output_scores": True}
    ours, theirs = shared.generate(**inputs, **options), stock.generate(**inputs, **options)
    torch.testing.assert_close(ours.scores, theirs.scores, atol=2e-3, rtol=1e-3)
    caches = [output.get("cache") or output["past_key_values"] for output in (ours, theirs)]
    assert [len(cache.cross_attention_cache.layers[-1].keys) for cache in caches] == [3, 12]


def test_the_callers_objects_are_left_as_they_were():
    model, tokenizer = tiny.model("CausalLM", "gpt2").train(), tiny.tokenizer()
    tokenizer.pad_token = None
    tokenizer("w1", truncation=True, max_length=9)

    def state():
        modules = [(module.training, len(module._forward_hooks)) for module in model.modules()]
        weights = [(weight.dtype, weight.requires_grad, weight.sum().item()) for weight in model.parameters()]
        settings = (
            model.generation_config.to_dict(),
            tokenizer.pad_token,
            tokenizer.padding_side,
            tokenizer.backend_tokenizer.to_str(),
        )
        return modules, weights, settings, torch.get_rng_state().tolist()

    before = state()
    hfs.augment_with_generated(tiny.pairs(4), model, tokenizer, dtype="bfloat16", do_sample=True, max_new_tokens=3)
    assert state() == before


def test_out_of_memory_halves_the_batch(monkeypatch):
    sizes, batch = [], Generator._batch

    def limited(self, inputs):
        sizes.append(len(inputs))
        if len(inputs) > 2:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return batch(self, inputs)

    def titles():
        model = tiny.model("Seq2SeqLM", "bart")
        return hfs.augment_with_generated(
            tiny.pairs(24), model, tiny.tokenizer(), on_unsupported="replace", max_new_tokens=4
        )["title"][:]

    monkeypatch.setattr("datasets.is_caching_enabled", lambda: False)
    wanted = titles()
    monkeypatch.setattr(Generator, "_batch", limited)
    assert titles() == wanted
    assert sizes[:3] == [8, 4, 2]


def test_a_long_source_is_cut_but_the_template_is_not():
    tokenizer = tiny.tokenizer()
    for task, kind, wanted in [
        ("CausalLM", "gpt2", "w1 w1 w1 w1 Title :"),
        ("Seq2SeqLM", "t5", "summarize : w1 w1 w1 </s>"),
    ]:
        prompter = Prompter(tokenizer, tiny.model(task, kind).config, None, 6)
        assert tokenizer.decode(prompter(["w1 " * 30])[0][0]) == wanted


def test_consensus_among_the_supported():
    texts = pa.array(["x y", "a b", "a b c", "a c"] * 3)
    supported = np.array([*[True] * 4, True, True, False, False, *[False] * 4])
    assert choose(texts, np.ones(12), supported, 4, Tokenizer()).tolist() == [2, 4 + 1, 8 + 2]


def test_consensus_passes_over_a_stutter_and_an_invented_word():
    stutters = ["deep nets for deep nets", "deep nets of deep nets", "deep nets", "deep nets in deep nets"]
    inventions = ["a b c d x", "a b c d x", "a b c d", "a b c d x"]
    scores = np.array([1, 1, 1, 1, 0.8, 0.8, 1, 0.8])
    assert choose(pa.array(stutters + inventions), scores, np.ones(8, bool), 4, Tokenizer()).tolist() == [2, 4 + 2]


def test_a_model_fresh_from_mixed_precision_training_and_a_generation_config(tmp_path):
    model, rows = tiny.model("Seq2SeqLM", "bart"), oracle.rows(lambda ids, _: ids[1:4])
    oracle.trainer(tmp_path, rows, model, kind=Trainer, bf16=True, max_steps=1, learning_rate=0).train()

    def titles(model, **options):
        result = hfs.augment_with_generated(tiny.pairs(), model, tiny.tokenizer(), on_unsupported="replace", **options)
        return result["title"][:]

    search = {"num_beams": 3, "max_new_tokens": 9}
    assert titles(model, generation_config=GenerationConfig(**search)) == titles(
        tiny.model("Seq2SeqLM", "bart"), **search
    )


def test_a_lora_model():
    plain, options = tiny.model("Seq2SeqLM", "t5"), {"on_unsupported": "replace", "max_new_tokens": 5}
    adapted = peft.get_peft_model(copy.deepcopy(plain), peft.LoraConfig(task_type="SEQ_2_SEQ_LM"))  # it starts at zero
    results = [hfs.augment_with_generated(tiny.pairs(), one, tiny.tokenizer(), **options) for one in (plain, adapted)]
    assert results[0]["title"][:] == results[1]["title"][:] != tiny.pairs()["title"][:]


def test_the_working_copy_of_a_wide_model_computes_the_same():
    model, ids = (
        tiny.model("Seq2SeqLM", "bart", d_model=128, init_std=0.05).eval(),
        torch.tensor([[5, 6, 7], [8, 9, 2]]),
    )
    copied = working_copy(model, "float32")
    assert copied.lm_head.weight.data_ptr() == model.lm_head.weight.data_ptr()
    with torch.inference_mode():
        torch.testing.assert_close(copied(ids).logits, model(ids).logits, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("recorded", [True, False])
def test_rows_that_were_edited_after_scoring_are_judged_as_they_stand(scripted, recorded):
    def edited(rows):
        scorer = hfs.RougeRecall(stem=False)
        scored = hfs.score(rows, scorer) if recorded else rows.map(scorer, batched=True)
        return scored.map(lambda row: {"title": "w3"} if row["abstract"] == "w3" else {})

    result = scripted(edited, on_unsupported="replace")
    assert (result[2]["title"], result[2]["generated"], result[2]["rouge_recall"]) == ("w3", False, 1)


def test_a_models_scores_are_reused_until_a_row_changes(models, monkeypatch):
    scorer, model = hfs.Entailment(model=models["nli"]), tiny.model("Seq2SeqLM", "bart")
    scored, counts, compute = hfs.score(tiny.pairs(6), scorer), [], hfs.Entailment.compute_table
    monkeypatch.setattr(
        hfs.Entailment, "compute_table", lambda self, rows: counts.append(len(rows)) or compute(self, rows)
    )
    hfs.augment_with_generated(scored.shuffle(seed=0), model, tiny.tokenizer(), by=scorer, threshold=0)
    assert counts == []
    edited = scored.map(lambda row: {"title": "w1"})
    result = hfs.augment_with_generated(edited, model, tiny.tokenizer(), by=scorer, threshold=0)
    assert counts == [6] and result["entailment"][:] != scored["entailment"][:]


def test_the_last_scoring_decides_when_it_repeats_an_earlier_one(scripted):
    def rescored(rows):
        for stem in (True, False, True):
            rows = hfs.score(rows, hfs.RougeRecall(stem=stem))
        return rows

    assert [step.settings["stem"] for step in recipe.steps_of(scripted(rescored))[:-1]] == [True, False, True]


def test_a_target_inside_an_object(scripted):
    result = scripted(lambda rows: rows.map(lambda row: {"meta": {"n": 1, "title": row["title"]}}), target="meta.title")
    assert (result[1]["meta"], result[1]["original_meta.title"]) == ({"n": 1, "title": "w1 w2"}, "old")


class Overlap:
    source, target = "abstract", "title"

    def __call__(self, batch):
        pairs = zip(batch["abstract"], batch["title"])
        return {"overlap": [len(set(source.split()) & set(target.split())) for source, target in pairs]}


def test_a_scorer_of_pairs_of_the_users_own(scripted):
    result = scripted(by=Overlap(), threshold=1)
    assert (result["overlap"][:], result["generated"][:2]) == ([1, 2, 0, 0, 1], [False, True])
    with pytest.raises(ValueError, match="no default threshold"):
        scripted(by=Overlap())
    with pytest.raises(TypeError, match="`source` and `target`"):
        scripted(by=len, threshold=1)
    rows = Dataset.from_dict({"abstract": [f"a{n} b{n} c{n}" for n in range(40)]})
    rows = rows.add_column("title", [*rows["abstract"][:36], *["x"] * 4])
    threshold, mismatched = hfs.find_threshold(rows, Overlap())
    assert 0 < threshold <= 3 and mismatched == pytest.approx(0.1)


def test_saved_chunks_are_those_of_the_adapter_in_use_and_go_when_the_job_ends(tmp_path):
    config = peft.LoraConfig(task_type="SEQ_2_SEQ_LM", init_lora_weights=False, lora_alpha=64)
    model = peft.get_peft_model(tiny.model("Seq2SeqLM", "t5"), config, "a")
    model.add_adapter("b", config)

    def titles():
        options = {"on_unsupported": "replace", "max_new_tokens": 5}
        return tuple(hfs.augment_with_generated(tiny.pairs(), model, tiny.tokenizer(), **options)["title"])

    with cache.job():  # within which finished chunks stay
        results = [titles()]
        model.set_adapter("b")
        results.append(titles())
        with model.disable_adapter():
            results.append(titles())
        assert len(set(results)) == 3
        assert list(tmp_path.glob("cache/hf_selection/chunks/*/*"))
    assert not list(tmp_path.glob("cache/hf_selection/chunks/*"))

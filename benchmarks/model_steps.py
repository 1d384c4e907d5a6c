"""Generation and entailment beside their peers, and two processes against one: model_steps.py [PART ...]"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import datasets
import torch
import transformers
from common import RESULTS, corpus, seconds, show

import hf_selection as hfs
from hf_selection.core import models, processes
from hf_selection.generation.finetune import Finetuning

TUNED = RESULTS / "bart-titles"
SEARCH = {"num_beams": 5, "max_new_tokens": 32}


def tuned():
    """BART-base after a short fine-tuning, which is enough for it to write titles of the usual length."""
    if not TUNED.exists():
        with tempfile.TemporaryDirectory() as scratch:
            run = Finetuning("facebook/bart-base", epochs=1, max_length=128).run(
                corpus("arxiv").take(320), None, Path(scratch), resume=False
            )
            run.save_model(TUNED)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(TUNED).to(models.default_device()).eval()
    return model, transformers.AutoTokenizer.from_pretrained(TUNED)


def untitled(count):
    return corpus("arxiv", "test").take(count).map(lambda _: {"title": ""})


def augmented(rows, model, tokenizer, **options):
    return hfs.augment_with_generated(rows, model, tokenizer, on_unsupported="replace", **SEARCH, **options)["title"][:]


def report(count, actions):
    """Time each action once, and count its results that equal the first one's."""
    first = None
    for name, action in actions.items():
        results = []
        elapsed = seconds(lambda action=action, results=results: results.extend(action()))
        first = first or results
        show(name, f"{count / elapsed:.2f}", f"{sum(one == other for one, other in zip(results, first))} of {count}")


def generation(count=64):
    import ctranslate2

    (model, tokenizer), rows = tuned(), untitled(count)
    half = transformers.AutoModelForSeq2SeqLM.from_pretrained(TUNED, dtype=torch.bfloat16).to(model.device)

    def by_hand(model, size):
        for batch in rows.iter(size):
            inputs = tokenizer(batch["abstract"], truncation=True, max_length=256, padding=True, return_tensors="pt")
            outputs = model.generate(**inputs.to(model.device), **SEARCH)
            yield from map(str.strip, tokenizer.batch_decode(outputs, skip_special_tokens=True))

    def translated():
        ids = tokenizer(rows["abstract"][:], truncation=True, max_length=256).input_ids
        options = {"beam_size": 5, "max_decoding_length": 32, "no_repeat_ngram_size": 3, "max_batch_size": 16}
        for result in translator.translate_batch(list(map(tokenizer.convert_ids_to_tokens, ids)), **options):
            yield tokenizer.decode(
                tokenizer.convert_tokens_to_ids(result.hypotheses[0]), skip_special_tokens=True
            ).strip()

    converted = ctranslate2.converters.TransformersConverter(str(TUNED)).convert(str(RESULTS / "bart-ct2"), force=True)
    translator = ctranslate2.Translator(
        converted, "auto", compute_type="float32", intra_threads=torch.get_num_threads()
    )
    augmented(rows.take(2), model, tokenizer)
    show("generation", "rows/s", "titles as in the first line")
    actions = {f"`generate` loop, fp32, batch {size}": lambda size=size: by_hand(model, size) for size in (4, 8)}
    actions |= {f"`generate` loop, bf16, batch {size}": lambda size=size: by_hand(half, size) for size in (4, 8)}
    actions["CTranslate2, fp32"] = translated
    actions["ours, fp32, `candidates=1`"] = lambda: augmented(rows, model, tokenizer, dtype="float32", candidates=1)
    actions["ours, bf16, `candidates=1`"] = lambda: augmented(rows, model, tokenizer, dtype="bfloat16", candidates=1)
    actions["ours, as it comes"] = lambda: augmented(rows, model, tokenizer)
    report(count, actions)


def entailment(count=24):
    rows, scorer = corpus("arxiv", "test").take(count), hfs.Entailment()
    pipeline = transformers.pipeline("text-classification", scorer.model.name)
    pairs = [{"text": row["abstract"], "text_pair": row["title"]} for row in rows]
    exact = hfs.Entailment(dtype="float32")
    hfs.score(rows.take(1), scorer), hfs.score(rows.take(1), exact), pipeline(pairs[:1])

    def piped(size):
        return [result["label"] == "ENTAILMENT" for result in pipeline(pairs, batch_size=size, truncation="only_first")]

    show("entailment", "rows/s", "verdicts as in the first line")
    actions = {f"pipeline, fp32, batch {size}": lambda size=size: piped(size) for size in (1, 4)}
    actions["ours, fp32"] = lambda: hfs.score(rows, exact)["entailed"]
    report(count, actions | {"ours, as it comes": lambda: hfs.score(rows, scorer)["entailed"]})


def share(count=192):
    (model, tokenizer), rows = tuned(), untitled(count)
    augmented(rows.take(64), model, tokenizer, max_length=16)  # every process has then loaded all that it needs
    elapsed = seconds(lambda: augmented(rows, model, tokenizer))
    if processes.is_main():
        show(processes.rank_and_count()[1], f"{count / elapsed:.2f}")


def scaling():
    show("processes, with a core each", "generated rows/s")
    one_core = os.environ | dict.fromkeys(["OMP_NUM_THREADS", "RAYON_NUM_THREADS", "NUMBA_NUM_THREADS"], "1")
    for launcher in ([], ["-m", "torch.distributed.run", "--nproc_per_node", "2", "--master_addr", "127.0.0.1"]):
        subprocess.run([sys.executable, *launcher, __file__, "share"], env=one_core, check=True)


datasets.disable_caching()
for part in sys.argv[1:] or ["generation", "entailment", "scaling"]:
    {"tune": tuned, "generation": generation, "entailment": entailment, "scaling": scaling, "share": share}[part]()

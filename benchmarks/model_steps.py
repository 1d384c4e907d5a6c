"""The calls that run a model, on N rows and on 10 N, and two processes against one: model_steps.py [PART ...]"""

import itertools
import os
import subprocess
import sys
from functools import cache, partial

import datasets
import numpy as np
import torch
import transformers
from common import RESULTS, at_two_sizes, corpus, seconds, show
from huggingface_hub import hf_hub_download

import hf_selection as hfs
from hf_selection.data import defaults
from hf_selection.data.rows import Rows
from hf_selection.models.devices import default_device, has_bf16
from hf_selection.models.encoder import Encoder
from hf_selection.models.finetuning import finetuning_for
from hf_selection.models.options import TrainingOptions
from hf_selection.models.vectors import text_vectors
from hf_selection.runtime import processes

TUNED = RESULTS / "bart-titles"
INT8_ENCODER = "Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"
SEARCH = {"num_beams": 5, "max_new_tokens": 32}
DTYPES = ["bfloat16", "float32"] if has_bf16(default_device()) else ["float32"]
ON_CPU = default_device().type == "cpu"
LOOP_BATCH, PIPELINE_BATCH = (8, 1) if ON_CPU else (128, 64)  # a CPU's are its fastest


def tuned(dtype="float32"):
    """BART-base after a short fine-tuning, which is enough for it to write titles of the usual length."""
    if not TUNED.exists():
        rows = corpus("arxiv").take(320)
        finetuning = finetuning_for(
            rows, "abstract", "title", TrainingOptions(model="facebook/bart-base", epochs=1, max_length=128)
        )
        finetuning.run(rows).save_pretrained(TUNED)
        finetuning.model.tokenizer.save_pretrained(TUNED)
    return transformers.AutoModelForSeq2SeqLM.from_pretrained(TUNED, dtype=dtype).to(default_device())


def untitled(count):
    return corpus("arxiv", "test").take(count).map(lambda _: {"title": ""})


def augmented(rows, model, tokenizer, **options):
    return hfs.augment_with_generated(rows, model, tokenizer, on_unsupported="replace", **SEARCH, **options)["title"][:]


def int8_encoder(tokenizer):
    """What sentence-transformers' ONNX back end does: batches of 32, by length."""
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(hf_hub_download(*INT8_ENCODER), settings)

    def encode(texts):
        texts = sorted(texts, key=len)
        for start in range(0, len(texts), 32):
            inputs = tokenizer(texts[start : start + 32], padding=True, truncation=True, return_tensors="np")
            (session.run(None, dict(inputs))[0] * inputs["attention_mask"][..., None].astype("float32")).sum(1)

    return encode


def embedding():
    from sentence_transformers import SentenceTransformer

    encoder, peer = Encoder(defaults.ENGLISH_ENCODER), SentenceTransformer(defaults.ENGLISH_ENCODER)
    if ON_CPU:
        tuned_name, tuned_peer = "ONNX Runtime, int8", int8_encoder(peer.tokenizer)
    else:
        in_half = SentenceTransformer(defaults.ENGLISH_ENCODER).half()
        tuned_name, tuned_peer = "sentence-transformers, fp16, 256 at a time", partial(in_half.encode, batch_size=256)

    def cases(count):
        found = {}
        for name, column, rows in [("noisy_ag_news", "text", count), ("arxiv", "abstract", count // 5)]:
            texts = corpus(name, "test" if ON_CPU else "train").take(rows)
            ours = partial(text_vectors, encoder, Rows.of(texts, [column]))
            found[f"embedding {name}"] = ours, "sentence-transformers", partial(peer.encode, texts[column][:])
            found[f"the same, {name}"] = ours, tuned_name, partial(tuned_peer, texts[column][:])
        return found

    at_two_sizes(cases, *((200, 2000) if ON_CPU else (1000, 10_000)), turns=3)


@cache
def translators():
    import ctranslate2

    converted = ctranslate2.converters.TransformersConverter(str(TUNED)).convert(str(RESULTS / "bart-ct2"), force=True)
    return {
        kind: ctranslate2.Translator(converted, compute_type=kind, intra_threads=torch.get_num_threads())
        for kind in ("float32", "int8")
    }


def generation():
    models = {dtype: tuned(dtype) for dtype in DTYPES}
    tokenizer = transformers.AutoTokenizer.from_pretrained(TUNED)

    def loop(rows, model):
        for batch in rows.iter(LOOP_BATCH):
            inputs = tokenizer(batch["abstract"], truncation=True, max_length=256, padding=True, return_tensors="pt")
            tokenizer.batch_decode(model.generate(**inputs.to(model.device), **SEARCH), skip_special_tokens=True)

    def translated(rows, translator):
        ids = tokenizer(rows["abstract"][:], truncation=True, max_length=256).input_ids
        options = {"beam_size": 5, "max_decoding_length": 32, "no_repeat_ngram_size": 3, "max_batch_size": 16}
        for result in translator.translate_batch(list(map(tokenizer.convert_ids_to_tokens, ids)), **options):
            tokenizer.convert_tokens_to_string(result.hypotheses[0])

    def ours(rows):
        return {dtype: partial(augmented, rows, models["float32"], tokenizer, dtype=dtype) for dtype in DTYPES}

    def against_ctranslate2(count):
        rows = untitled(count)
        peers = {f"CTranslate2, {kind}": partial(translated, rows, one) for kind, one in translators().items()}
        lines = itertools.product(ours(rows).items(), peers.items())
        return {f"generation in {dtype}, against {peer[0]}": (action, *peer) for (dtype, action), peer in lines}

    def against_a_loop(count):
        rows = untitled(count)
        return {
            f"generation in {dtype}": (action, "a `generate` loop", partial(loop, rows, models[dtype]))
            for dtype, action in ours(rows).items()
        }

    if ON_CPU:
        at_two_sizes(against_ctranslate2, 6, 60, turns=3)
    at_two_sizes(against_a_loop, *((6, 60) if ON_CPU else (200, 2000)))


def precision():
    """Whether the titles are as good in bf16."""
    model, tokenizer, rows = tuned(), transformers.AutoTokenizer.from_pretrained(TUNED), corpus("arxiv", "test")[:150]
    titles = {dtype: augmented(untitled(150), model, tokenizer, dtype=dtype) for dtype in ("float32", "bfloat16")}
    show("precision", "ROUGE-1", "unsupported", "titles as in fp32")
    for dtype, written in titles.items():
        quality = hfs.TitleQuality().compute(predictions=written, references=rows["title"], sources=rows["abstract"])
        same = np.mean(np.array(written) == titles["float32"])
        show(dtype, f"{quality['rouge1']:.3f}", f"{quality['unsupported']:.3f}", f"{same:.0%}")


def entailment():
    pipelines = {
        dtype: transformers.pipeline("text-classification", defaults.ENTAILMENT_MODEL, dtype=getattr(torch, dtype))
        for dtype in DTYPES
    }
    scorers = {dtype: hfs.Entailment(dtype=dtype) for dtype in pipelines}

    def cases(count):
        rows = corpus("arxiv", "test").take(count)
        pairs = [{"text": row["abstract"], "text_pair": row["title"]} for row in rows]
        return {
            f"`Entailment`, {dtype}": (
                partial(hfs.score, rows, scorers[dtype]),
                "the pipeline",
                partial(pipeline, pairs, batch_size=PIPELINE_BATCH, truncation="only_first"),
            )
            for dtype, pipeline in pipelines.items()
        }

    at_two_sizes(cases, *((3, 30) if ON_CPU else (200, 2000)))


def covariance():
    by_table, by_encoder = hfs.Covariance("abstract"), hfs.Covariance("abstract", encoder=True)
    pipeline = transformers.pipeline("feature-extraction", defaults.MULTILINGUAL_ENCODER)

    def tokenized(rows):
        for batch in rows.iter(1024):
            by_table.model.tokenizer.backend_tokenizer.encode_batch_fast(batch["abstract"])

    def with_table(count):
        rows = corpus("arxiv").take(count)
        return {"`Covariance`": (partial(hfs.score, rows, by_table), "tokenizing alone", partial(tokenized, rows))}

    def with_encoder(count):
        rows = corpus("arxiv").take(count)
        piped = partial(pipeline, rows["abstract"][:], truncation=True, return_tensors=True)
        return {"`Covariance`, `encoder=True`": (partial(hfs.score, rows, by_encoder), "the pipeline", piped)}

    at_two_sizes(with_table, 1600, 16_000)
    at_two_sizes(with_encoder, 25, 250)


def share():
    model, tokenizer, rows = tuned(), transformers.AutoTokenizer.from_pretrained(TUNED), untitled(400)
    augmented(rows.take(64), model, tokenizer, max_length=16)  # every process has then loaded all that it needs
    elapsed = seconds(lambda: augmented(rows, model, tokenizer))
    if processes.is_main():
        show(processes.rank_and_count()[1], f"{len(rows) / elapsed:.2f}")


def scaling():
    show("processes, with a core each", "generated rows/s")
    one_core = os.environ | dict.fromkeys(["OMP_NUM_THREADS", "RAYON_NUM_THREADS", "NUMBA_NUM_THREADS"], "1")
    for launcher in ([], ["-m", "torch.distributed.run", "--nproc_per_node", "2", "--master_addr", "127.0.0.1"]):
        subprocess.run([sys.executable, *launcher, __file__, "share"], env=one_core, check=True)


PARTS = {part.__name__: part for part in (embedding, generation, precision, entailment, covariance, scaling)}
datasets.disable_caching()
for name in sys.argv[1:] or PARTS:
    (PARTS | {"share": share})[name]()

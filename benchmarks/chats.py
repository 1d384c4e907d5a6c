"""SmolLM2-135M-Instruct on halueval_general, with planted errors. Name some of the experiments to run only those."""

import sys
import tempfile
from functools import cache, partial
from unittest import mock

import numpy as np
import peft
import torch
import transformers
import trl
from common import corpus, kept, seconds, show
from datasets import Dataset
from sklearn.metrics import average_precision_score

import hf_selection as hfs
from hf_selection.data.defaults import LANGUAGE_MODEL
from hf_selection.models.devices import has_bf16
from hf_selection.tracking.run import TrackedRun

ROWS = 300
ALL = corpus("halueval_general").shuffle(seed=0).flatten_indices()
PAIRS = ALL.take(ROWS)
DTYPE = torch.bfloat16 if has_bf16(torch.device("cpu")) else torch.float32
tokenizer = transformers.AutoTokenizer.from_pretrained(LANGUAGE_MODEL)


def a_tenth(count, seed):
    return np.random.default_rng(seed).permutation(count)[: count // 10]


def with_responses(responses):
    return PAIRS.remove_columns("response").add_column("response", list(responses))


def swapped(seed):
    rows = a_tenth(ROWS, seed)
    responses = np.array(PAIRS["response"][:], object)
    responses[rows] = responses[np.roll(rows, 1)]
    return with_responses(responses), rows


def cut_short(seed):
    """Between two words, at 30% to 80% of the answer."""
    rows = a_tenth(ROWS, seed)
    responses = PAIRS["response"][:]
    for row, share in zip(rows, np.random.default_rng(seed).uniform(0.3, 0.8, len(rows))):
        words = responses[row].split(" ")
        responses[row] = " ".join(words[: max(1, int(share * len(words)))])
    return with_responses(responses), rows


@cache
def scored_clean():
    return hfs.score(PAIRS, hfs.Likelihood("prompt", "response"))


def column(name, changed, rows):
    """Only the rows that were changed are scored again."""
    values = np.array(scored_clean()[name][:], float)
    values[rows] = hfs.score(changed.select(rows), hfs.Likelihood("prompt", "response"))[name][:]
    return values


def likelihood(seed):
    changed, rows = swapped(seed)
    is_planted = np.isin(np.arange(ROWS), rows)
    gains = column("source_gain", changed, rows)
    flagged = gains < hfs.find_threshold(changed, hfs.Likelihood("prompt", "response"), seed=seed).value
    end_losses = column("end_loss", *cut_short(seed))
    return {
        "swapped: precision": average_precision_score(is_planted, -gains),
        "F1 of auto": 2 * flagged[rows].sum() / (flagged.sum() + len(rows)),
        "cut short: precision": average_precision_score(is_planted, end_losses),
        "F1 of stops_short": 2 * (end_losses[rows] >= 5).sum() / ((end_losses >= 5).sum() + len(rows)),
        "real hallucinations": average_precision_score(
            PAIRS["is_error"][:], -np.array(scored_clean()["source_gain"][:])
        ),
        "their share": np.mean(PAIRS["is_error"][:]),
    }


def trainer_of(kind, config, rows, seed, callbacks=(), **options):
    transformers.set_seed(seed)
    usual = {"report_to": "none", "save_strategy": "no", "bf16": False, "gradient_checkpointing": False, "seed": seed}
    trainer = kind(
        transformers.AutoModelForCausalLM.from_pretrained(LANGUAGE_MODEL, dtype=DTYPE),
        args=config(tempfile.mkdtemp(), **usual, **options),
        train_dataset=rows,
        processing_class=tokenizer,
        peft_config=peft.LoraConfig(task_type="CAUSAL_LM"),
        callbacks=list(callbacks),
    )
    trainer.train()
    return trainer


def as_chats(pairs):
    prompts = [[{"role": "user", "content": text}] for text in pairs["prompt"]]
    return Dataset.from_dict(
        {"prompt": prompts, "completion": [[{"role": "assistant", "content": text}] for text in pairs["response"]]}
    )


def prune(seed):
    sft = partial(
        trainer_of, trl.SFTTrainer, trl.SFTConfig, seed=seed, num_train_epochs=1, max_length=112, learning_rate=2e-3
    )
    changed, rows = swapped(seed)
    chats = as_chats(changed)
    callback = hfs.ForgettingCallback()
    sft(chats, callbacks=[callback], packing=True)
    tracked = callback.add_columns(chats)
    figures = {}
    for name, half in {
        "prune": hfs.prune(tracked, 0.5, seed=seed),
        "random": hfs.select(tracked, fraction=0.5, seed=seed + 9),
    }.items():
        figures[f"{name}: swapped kept"] = np.isin(rows, half["row_id"][:]).mean()
        held_out = as_chats(ALL.select(range(ROWS, ROWS + 100)))
        figures[f"{name}: held-out loss"] = sft(half.select_columns(chats.column_names)).evaluate(held_out)["eval_loss"]
    return figures


def preferences(seed):
    """The first 24 words of a prompt's own answer are chosen over those of another prompt's."""
    pairs = ALL.filter(lambda row: len(row["prompt"]) < 120).take(200)
    own = np.array([" ".join(text.split()[:24]) for text in pairs["response"]], object)
    is_flipped = np.isin(np.arange(len(own)), a_tenth(len(own), seed))
    chosen, rejected = np.where(is_flipped, np.roll(own, 1), own), np.where(is_flipped, own, np.roll(own, 1))
    rows = Dataset.from_dict(
        {"prompt": [f"{text}\n" for text in pairs["prompt"]], "chosen": chosen, "rejected": rejected}
    )
    callback = hfs.ForgettingCallback()
    options = {"num_train_epochs": 2, "learning_rate": 1e-3, "precompute_ref_log_probs": True}
    trainer_of(trl.DPOTrainer, trl.DPOConfig, rows, seed, [callback], **options)
    return {
        "flipped: precision": average_precision_score(is_flipped, -np.array(callback.add_columns(rows)["margin"][:]))
    }


def packing(seed):
    """The share of a packed run's time that is spent in the callback's pass over each batch."""
    spent = []
    observe = TrackedRun.observe
    with mock.patch.object(
        TrackedRun, "observe", lambda *args, **kwargs: spent.append(seconds(lambda: observe(*args, **kwargs)))
    ):
        options = {"max_steps": 2, "per_device_train_batch_size": 2, "max_length": 512, "packing": True}
        trainer = trainer_of(
            trl.SFTTrainer, trl.SFTConfig, as_chats(PAIRS), seed, [hfs.ForgettingCallback()], **options
        )
    return {"% of a step": 100 * sum(spent) / trainer.state.log_history[-1]["train_runtime"]}


for name in sys.argv[1:] or ["likelihood", "prune", "preferences", "packing"]:
    runs = []
    for seed in range(3):
        runs.append(kept(f"chats/{name}-{seed}", partial(globals()[name], seed)))
        show(name, seed, *(f"{figure}: {value:.3f}" for figure, value in runs[-1].items()))
    show(name, "mean", *(f"{figure}: {np.mean([run[figure] for run in runs]):.3f}" for figure in runs[0]))

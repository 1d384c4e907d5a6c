"""What `ForgettingCallback` adds to a step, beside dprune's callback.

The Trainers of a pair take turns step by step, as two whole runs differ by more than the cost that is measured.
Large steps vary even so, so the time inside our code is given too. Peak memory is taken apart, each run in a
process of its own. On a GPU that is the device's memory, and runs are in bf16, with larger batches and more of them.
"""

import contextlib
import io
import resource
import subprocess
import sys
import tempfile
import threading
import time

import numpy as np
import torch
import transformers
from common import show
from datasets import Dataset

import hf_selection as hfs

ON_GPU = torch.cuda.is_available()
SCALE = 8 if ON_GPU else 1  # of the batch, and of the steps
MINILM = {"hidden_size": 384, "num_hidden_layers": 6, "num_attention_heads": 12, "intermediate_size": 1536}
LLAMA = {"hidden_size": 512, "num_hidden_layers": 8, "num_attention_heads": 8, "intermediate_size": 2048}
MODELS = {  # random weights in these shapes: the task, the config, rows a batch, tokens in, tokens out, and steps
    "MiniLM classifier": ("SequenceClassification", transformers.BertConfig(**MINILM), 16, 32, None, 80),
    "t5-small": ("Seq2SeqLM", transformers.T5Config(decoder_start_token_id=0), 4, 64, 16, 40),
    "112M LM, 152k vocabulary": (
        "CausalLM",
        transformers.LlamaConfig(vocab_size=152_000, tie_word_embeddings=True, **LLAMA),
        2,
        128,
        128,
        16,
    ),
}


class Turns(transformers.TrainerCallback):
    """Runs while it holds the turn, and notes how long each turn took: fetching, the step, and all callbacks."""

    def __init__(self):
        self.turn, self.next, self.times = threading.Semaphore(0), None, []

    def on_train_begin(self, *_, **__):
        self.start = time.perf_counter()

    def on_step_end(self, *_, **__):
        if ON_GPU:
            torch.cuda.synchronize()
        self.times.append(time.perf_counter() - self.start)
        self.next.turn.release()
        self.turn.acquire()
        self.start = time.perf_counter()


def trainer(name, tracker, steps=None):
    task, config, batch, width, out, usual = MODELS[name]
    batch *= SCALE
    rng, count = np.random.default_rng(0), batch * (steps or usual * SCALE)
    rows = Dataset.from_dict(
        {
            "input_ids": rng.integers(30_000, size=(count, width)),
            "labels": rng.integers(30_000, size=(count, out)) if out else rng.integers(2, size=count),
        }
    )
    # dprune looks at the rows when an epoch ends, so there are two.
    arguments = transformers.TrainingArguments(
        tempfile.mkdtemp(),
        per_device_train_batch_size=batch,
        num_train_epochs=2,
        save_strategy="no",
        disable_tqdm=True,
        dataloader_pin_memory=ON_GPU,
        bf16=ON_GPU,
    )
    result = transformers.Trainer(
        getattr(transformers, f"AutoModelFor{task}").from_config(config), arguments, train_dataset=rows.take(count // 2)
    )
    if tracker == "ours":
        result.add_callback(hfs.ForgettingCallback())
    elif tracker == "dprune":
        from dprune.callbacks import ForgettingCallback

        result.add_callback(callback := ForgettingCallback())
        callback.trainer = result
    return result


def step_times(name, trackers):
    """Each tracker's seconds for each step but the first; the last entry is the work after the last step."""
    trainers, turns = [trainer(name, tracker) for tracker in trackers], [Turns() for _ in trackers]

    def run(one, own, following):
        own.next = following
        one.add_callback(own)
        own.turn.acquire()
        one.train()
        own.times.append(time.perf_counter() - own.start)
        following.turn.release()

    threads = [threading.Thread(target=run, args=args) for args in zip(trainers, turns, turns[1:] + turns[:1])]
    with contextlib.redirect_stdout(io.StringIO()):
        for thread in threads:
            thread.start()
        turns[0].turn.release()
        for thread in threads:
            thread.join()
    return {tracker: np.array(own.times[1:]) for tracker, own in zip(trackers, turns)}


def time_inside():
    """Makes our code add up the time that it takes. The collator's own time is taken off again."""
    from hf_selection.tracking import loaders
    from hf_selection.tracking.run import TrackedRun

    spent = []

    def timed(function, sign=1):
        def wrapper(*args, **kwargs):
            start = time.perf_counter()
            result = function(*args, **kwargs)
            spent.append(sign * (time.perf_counter() - start))
            return result

        return wrapper

    for owner, name in [
        (TrackedRun, "observe"),
        (hfs.Tracker, "synchronize"),
        (loaders._TaggingCollator, "__call__"),
        (loaders, "_hand_out"),
    ]:
        setattr(owner, name, timed(getattr(owner, name)))
    begin = loaders._TaggingCollator.__init__
    loaders._TaggingCollator.__init__ = lambda self, collate, dispatching: begin(self, timed(collate, -1), dispatching)
    return spent


def peak_memory(name, tracker):
    return int(subprocess.check_output([sys.executable, __file__, name, tracker]).split()[-1])


if __name__ == "__main__" and len(sys.argv) == 3:
    trainer(*sys.argv[1:], steps=4).train()
    print(torch.cuda.max_memory_allocated() if ON_GPU else resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
elif __name__ == "__main__":
    memories = {name: peak_memory(name, "ours") / peak_memory(name, "none") - 1 for name in MODELS}
    show("model", "step, ms", "time", "95% interval", "time inside our code", "peak memory", "dprune's time")
    spent = time_inside()
    for name, memory in memories.items():
        spent.clear()
        times = step_times(name, ["none", "ours", *["dprune"] * ("classifier" in name)])
        extra = (times["ours"] - times["none"]) / times["none"].mean()
        peer = f"{times['dprune'].sum() / times['none'].sum() - 1:+.0%}" if "dprune" in times else "not supported"
        show(
            f"{name}, {MODELS[name][2] * SCALE} x {MODELS[name][3]}",
            f"{1000 * times['none'].mean():.0f}",
            f"{extra.mean():+.1%}",
            f"± {2 * extra.std() / len(extra) ** 0.5:.1%}",
            f"{sum(spent) / times['none'].sum():.2%}",
            f"{memory:+.1%}",
            peer,
        )

"""Every step that is shared among processes. Each process writes what it got, and how many rows it generated."""

import json
import os
import signal
import sys
import time
from pathlib import Path

import oracle
import tiny
from datasets import load_from_disk

import hf_selection as hfs
from hf_selection.models import devices
from hf_selection.models.generation import Generator
from hf_selection.runtime import chunks, processes

folder, nli, mishap = Path(sys.argv[1]), sys.argv[2], sys.argv[3]
devices.token_budget, chunks._LARGEST_CHUNK = lambda device: 200, 500  # many chunks
generated, chunk = [], Generator._chunk


def counted(self, table):
    if mishap == "kill" and len(generated) == 2:
        os.kill(os.getpid(), signal.SIGKILL)
    if mishap == "error" and os.environ["RANK"] == "1":
        raise RuntimeError("only here")
    generated.append(len(table))
    time.sleep(0.1)  # so that no process is through before the others have begun
    return chunk(self, table)


Generator._chunk = counted
early = oracle.trainer(folder / "early", max_steps=2) if mishap == "trainer first" else None
rows = load_from_disk(folder / "rows").shuffle(seed=0)
scorers = (
    hfs.RougeRecall(),
    hfs.Tfidf("abstract"),
    hfs.Entailment(model=nli),
    hfs.Covariance("abstract", model=nli, batch_size=4, encoder=True),
)
scored, model = hfs.score(rows, *scorers), tiny.model("Seq2SeqLM", "bart")
result = hfs.augment_with_generated(
    scored, model, tiny.tokenizer(), on_unsupported="replace", max_new_tokens=5
).to_dict()
count = sum(generated)
sampled = hfs.augment_with_generated(
    scored, model, tiny.tokenizer(), on_unsupported="replace", max_new_tokens=5, do_sample=True
)
result |= {"sampled": sampled["title"][:], "one row": hfs.score(rows.take(1), *scorers)[0]}
trainer = early or oracle.trainer(folder / "late", max_steps=2)
trainer.train()
rank, size = processes.rank_and_count()
assert trainer.args.world_size == size
(folder / f"{rank}-of-{size}.json").write_text(json.dumps({"result": result, "generated": count}))

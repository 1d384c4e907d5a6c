"""Processes that do not do the same thing at the same time."""

import os
import sys
import time
from pathlib import Path

import oracle
import pytest
import tiny
import torch
import torch.distributed as dist

import hf_selection as hfs
from hf_selection.models.generation import Generator
from hf_selection.publishing import report

folder, nli, rank = Path(sys.argv[1]), sys.argv[2], int(os.environ["RANK"])
TIMEOUT = 8
rows = tiny.pairs(30)
wanted = [float(row % 3 > 0) for row in range(30)]

# Our calls open no process group, so the Trainer's has the Trainer's timeout.
assert hfs.score(rows, hfs.RougeRecall())["rouge_recall"][:] == wanted
assert not dist.is_initialized()
trainer = oracle.trainer(folder, max_steps=1, ddp_timeout=TIMEOUT, use_cpu=False, ddp_backend="gloo")
assert dist.group.WORLD._get_backend(torch.device("cpu")).options._timeout.total_seconds() == TIMEOUT

with trainer.args.main_process_first():
    scored = hfs.score(rows, hfs.RougeRecall(), hfs.Entailment(model=nli))
assert scored["rouge_recall"][:] == wanted
if rank == 1:
    assert hfs.score(rows.take(3), hfs.RougeRecall())["rouge_recall"][:] == wanted[:3]
shuffled = hfs.score(rows.add_column("wanted", wanted).shuffle(seed=rank), hfs.RougeRecall())
assert shuffled["rouge_recall"][:] == shuffled["wanted"][:]


def slowly(function):
    def slow(*arguments):
        time.sleep(TIMEOUT + 1)
        return function(*arguments)

    return slow


def augment(seed):
    model = tiny.model("Seq2SeqLM", "bart", seed)
    return hfs.augment_with_generated(rows, model, tiny.tokenizer(), on_unsupported="replace", max_new_tokens=3)


with pytest.MonkeyPatch.context() as patch:
    patch.setattr(Generator, "_chunk", slowly(Generator._chunk))
    patch.setattr(report, "render_report", slowly(report.render_report))
    assert "Before and after" in hfs.report(augment(0), folder / "report.html").html
trainer.train()

refused = [None, None]
try:
    augment(rank)
    dist.all_gather_object(refused, False)
except ValueError as error:
    dist.all_gather_object(refused, "different weights" in str(error))
assert any(refused)
with pytest.raises(ValueError, match="no telling"):
    hfs.report(rows, full=rows.take(3))
print("agreed")

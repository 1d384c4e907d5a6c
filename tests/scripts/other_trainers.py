"""Each of the other trainers, in this launch's processes, against its oracle: straight through, and resumed."""

import sys
from pathlib import Path

import trainers

import hf_selection as hfs

trainers.saved_encoder(Path(sys.argv[1]))
for make in trainers.ALL:
    folder = Path(sys.argv[1], make.__name__)
    for is_resumed in (False, True):
        callback = hfs.ForgettingCallback()
        trainer, raw, oracle = make(folder, callback)
        first = min(folder.glob("checkpoint-*"), key=lambda path: int(path.name[11:])) if is_resumed else None
        trainer.train(first and str(first))
        assert min(trainers.check(callback, raw, oracle)["times_seen"]) >= 2
        trainer.accelerator.wait_for_everyone()
    print("passed", make.__name__)

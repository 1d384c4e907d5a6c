"""Dies once a checkpoint has replaced the one before it, and before our callback hears of that."""

import os
import signal
import sys

import oracle
from transformers import TrainerCallback

import hf_selection as hfs


class Killer(TrainerCallback):
    def on_save(self, args, state, control, **_):
        if state.global_step == 14:
            os.kill(os.getpid(), signal.SIGKILL)


oracle.trainer(
    sys.argv[1], callbacks=[Killer(), hfs.ForgettingCallback()], save_strategy="steps", save_steps=7, save_total_limit=1
).train()

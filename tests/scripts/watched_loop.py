"""Runs the example of a plain loop, and writes down what its model answered for each text."""

import json
import os
import runpy
import sys
from pathlib import Path

import oracle
import torch
from transformers import BertForSequenceClassification

lines = []


def watch(module, _, inputs, outputs):
    if isinstance(module, BertForSequenceClassification):
        step = len(steps)
        steps.append(step)
        with torch.no_grad():
            for row, ids in enumerate(inputs["input_ids"]):
                lines.append([step, int(ids[0]) - oracle.FIRST, oracle.judge_class(outputs, inputs, row)])


steps, log = [], Path(sys.argv.pop(1))
torch.nn.modules.module.register_module_forward_hook(watch, with_kwargs=True)
runpy.run_path(str(Path(__file__).parents[2] / "examples/accelerate_loop.py"), run_name="__main__")
log.with_suffix(f".{os.environ['RANK']}").write_text(json.dumps(lines))

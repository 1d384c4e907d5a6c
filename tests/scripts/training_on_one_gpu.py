"""Two processes that share a GPU, against the oracle. NCCL would want a GPU for each."""

import os
import sys

import oracle

os.environ["ACCELERATE_BYPASS_DEVICE_MAP"] = "true"  # or the second process would look for a second GPU
for arguments in [{}, {"bf16": True, "gradient_accumulation_steps": 2}]:
    _, trainer = oracle.check(sys.argv[1], use_cpu=False, ddp_backend="gloo", **arguments)
    assert (trainer.args.world_size, trainer.model.device.type) == (2, "cuda")
print("agreed")

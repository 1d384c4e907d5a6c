"""All the timings, one after another. The experiments on quality take far longer, and are run one by one."""

import subprocess
import sys
from pathlib import Path

for name in ("calls", "commands", "extremes", "copies", "checks", "text_scores", "model_steps", "tracking_cost"):
    print(f"\n## {name}\n", flush=True)
    subprocess.run([sys.executable, Path(__file__).with_name(f"{name}.py")], check=True)

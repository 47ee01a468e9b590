"""Times each script of this folder, unedited, in PyTorch and under `pyconv run`. Other arguments go to the scripts."""

import argparse
import json
import math
import subprocess
import sys
import tempfile
from pathlib import Path

SCRIPTS = ("dcgan", "densenet", "shufflenet", "unet", "own_parts")
LAUNCHERS = ([sys.executable], [sys.executable, "-m", "pyconv", "run"])

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--only", nargs="+", default=SCRIPTS, choices=SCRIPTS)
parser.add_argument("--rounds", type=int, default=2, help="the libraries take turns; each one's best round counts")
args, passed_on = parser.parse_known_args()

print("| Script | PyTorch, ms a step | pyconv | Speed-up |\n|---|---|---|---|")
for name in args.only:
    with tempfile.TemporaryDirectory() as folder:
        command = [str(Path(__file__).with_name(f"{name}.py")), f"--weights={folder}/start.pt", *passed_on]
        reports = [json.loads(subprocess.check_output(launcher + command)) for launcher in LAUNCHERS * args.rounds]
    # Training amplifies rounding, so only the first steps can be held to each other.
    for theirs, ours in zip(reports[0]["losses"][:3], reports[1]["losses"]):
        if not math.isclose(theirs, ours, rel_tol=1e-2):
            sys.exit(f"{name}: a loss is {ours} in pyconv, but {theirs} in PyTorch")
    theirs, ours = (min(report["step_ms"] for report in reports[side::2]) for side in (0, 1))
    print(f"| `{name}.py` | {theirs:.1f} | {ours:.1f} | {theirs / ours:.1f}× |", flush=True)

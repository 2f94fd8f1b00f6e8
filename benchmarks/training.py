"""A whole run, from NIfTI files to test scores, beside the research script of `baseline.py`.

Both train ICT with the standard U-Net, batch 4 + 4 and SGD, validate on 10 scans every 200 steps and at the end, and
score 10 test scans. On a GPU the slices and the run are the size of the literature's; on a CPU they are far smaller.
"""

import os
from collections.abc import Iterator
from pathlib import Path

import torch
import yaml

import fewseg
from benchmarks import baseline
from benchmarks.measure import Row, call, command, python
from benchmarks.scans import write_scans

SIDE, STEPS = (256, 3000) if torch.cuda.is_available() else (64, 200)
SHAPE, LABELLED, HELD_OUT = (10, 128, 128), 4, 10
SETTINGS = {
    "preset": "paper",
    "method": "ict",
    "steps": STEPS,
    "data": {"validation": HELD_OUT, "test": HELD_OUT},
    "plan": {"patch": [SIDE, SIDE]},
    "network": {"norm": "batch", "activation": "leaky_relu"},
    "scoring": {"validations": STEPS // 200},
}


def run(scratch: Path) -> Iterator[Row]:
    (config := scratch / "settings.yaml").write_text(yaml.safe_dump(SETTINGS))
    for count in (40, 2000):
        data = call(write_scans, scratch / str(count), count, LABELLED + 2 * HELD_OUT, SHAPE).result
        name, script = f"{count:,} scans; {STEPS} steps at {SIDE}²", (data, SIDE, STEPS, HELD_OUT)
        os.environ["FEWSEG_HOME"] = str(scratch / f"command {count}")
        ours = command("train", data, "--config", config)
        yield Row("`train`", "command", name, ours, "Research script", python("-m", baseline.__name__, *script))
        os.environ["FEWSEG_HOME"] = str(scratch / f"python {count}")
        ours = call(fewseg.train, data, config=config)
        yield Row("`train`", "Python", name, ours, "Research script", call(baseline.script, *script))

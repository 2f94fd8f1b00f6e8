"""How long the light commands take from a fresh process."""

import tempfile
from pathlib import Path

from benchmarks.measure import python
from fewseg.imaging.phantom import write_phantom


def run() -> list[dict]:
    with tempfile.TemporaryDirectory() as scratch:
        data = write_phantom(Path(scratch) / "data", cases=100, labelled=10, shape=(12, 128, 128))
        commands = {
            "`fewseg --help`": ["--help"],
            "`fewseg check`, 100 small scans, first time": ["check", data],
            "the same again": ["check", data],
        }
        times = {task: python("-m", "fewseg", *arguments) for task, arguments in commands.items()}
    return [
        {"task": task, "ours": time, "peer": "", "theirs": None, "note": f"peak {memory:.2f} GB"}
        for task, (time, memory) in times.items()
    ]

"""`python -m benchmarks [TOPIC...]`: time fewseg beside its peers and print Markdown tables. Use an idle machine."""

import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path

from benchmarks.measure import Row, Took
from fewseg.platform.environment import stay_on_the_machine

TOPICS = ("checking", "evaluation", "training", "steps", "window", "prediction", "overhead", "spectral", "dashboard")
HEADER = "| Feature | Through | Input | Seconds | GB | Peer | Its seconds | Its GB | Ratio | Note |\n"
HEADER += "|---|---|---|--:|--:|---|--:|--:|--:|---|"


def _cells(took: Took | None) -> list[str]:
    return [f"{took.seconds:.3g}", f"{took.peak_gb:.2f}" if took.peak_gb else ""] if took else ["", ""]


def _line(row: Row) -> str:
    ratio = f"{row.theirs.seconds / row.ours.seconds:.1f}" if row.theirs else ""
    cells = [row.feature, row.through, row.input, *_cells(row.ours), row.peer, *_cells(row.theirs), ratio, row.note]
    return f"| {' | '.join(cells)} |"


def _measure(topic: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["FEWSEG_HOME"] = str(Path(scratch, "home"))
        for name in ("MLFLOW_TRACKING_URI", "RAY_ADDRESS"):
            os.environ.pop(name, None)
        print(f"\n## {topic}\n\n{HEADER}", flush=True)
        for row in import_module(f"benchmarks.{topic}").run(Path(scratch)):
            print(_line(row), flush=True)


def main(topics: list[str]) -> None:
    if unknown := set(topics) - set(TOPICS):
        sys.exit(f"Unknown topic {', '.join(unknown)}. Choose from: {', '.join(TOPICS)}.")
    stay_on_the_machine()  # the peers use MLflow too
    for topic in topics or TOPICS:
        with ProcessPoolExecutor(1, get_context("spawn")) as process:  # so that no topic warms another
            process.submit(import_module("benchmarks.__main__")._measure, topic).result()


if __name__ == "__main__":
    main(sys.argv[1:])

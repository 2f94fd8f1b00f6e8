"""`python -m benchmarks [TOPIC...]`: time fewseg beside its peers and print a Markdown table. Use an idle machine."""

import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from multiprocessing import get_context

TOPICS = ("commands", "training", "window", "prediction", "evaluation", "overhead", "search", "spectral", "dashboard")


def main(topics: list[str]) -> None:
    if unknown := set(topics) - set(TOPICS):
        sys.exit(f"Unknown topic {', '.join(unknown)}. Choose from: {', '.join(TOPICS)}.")
    print("| Task | fewseg (s) | Peer or baseline | Its time (s) | Ratio | Note |\n|---|--:|---|--:|--:|---|")
    for topic in topics or TOPICS:
        with tempfile.TemporaryDirectory() as home:
            os.environ["FEWSEG_HOME"] = home
            os.environ.pop("MLFLOW_TRACKING_URI", None)
            os.environ.pop("RAY_ADDRESS", None)
            # A process each: a child's peak memory counts from its parent's.
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                rows = process.submit(import_module(f"benchmarks.{topic}").run).result()
            for row in rows:
                ours, theirs = row["ours"], row["theirs"]
                versus = f"{theirs:.3g} | {theirs / ours:.2f}" if theirs else " | "
                print(f"| {row['task']} | {ours:.3g} | {row['peer']} | {versus} | {row['note']} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])

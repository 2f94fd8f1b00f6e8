"""Does `suggest` tell intruders from members?    python -m benchmarks.intruders DATA DATA...

Each data set is the host in turn, with all its scans and none of its labels. Four scans of one other set are mixed in
at a time. They are drawn from that set's validation and test cases.
"""

import argparse
import random
from dataclasses import replace
from pathlib import Path

from fewseg.imaging.data.dataset import Case, Dataset, open_dataset
from fewseg.trainers.suggestion.intruders import find_intruders


def unlabelled(host: Dataset, guests: list[Case]) -> Dataset:
    """As `open_dataset` would give it, with the host's number of channels expected of all."""
    own = tuple(dict.fromkeys(case for part in host.parts().values() for case in part))
    guests = [replace(case, channels=own[0].channels) for case in guests]
    return replace(host, labelled=(), validation=(), test=(), unlabelled=(*own, *guests))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--draws", type=int, default=5, help="for each pair of sets")
    given, rng = parser.parse_args(), random.Random(0)
    sets = list(map(open_dataset, given.data))
    for host in sets:
        alone, found, mixed_in = unlabelled(host, []), 0, 0
        wronged = [len(find_intruders(alone))]
        for other in (other for other in sets if other is not host for _ in range(given.draws)):
            mixed = unlabelled(host, rng.sample([*other.validation, *other.test], 4))
            reported, guests = find_intruders(mixed).keys(), mixed.unlabelled[len(alone.unlabelled) :]
            found, mixed_in = found + len(reported & guests), mixed_in + len(guests)
            wronged.append(len(reported - guests))
        members = f"{wronged[0]} of {len(alone.unlabelled)} members alone, and at most {max(wronged)} among intruders"
        print(f"{host.path}: reported {found} of {mixed_in} intruders; {members}", flush=True)


if __name__ == "__main__":
    main()

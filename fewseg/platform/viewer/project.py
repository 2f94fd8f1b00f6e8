"""What the requests to one server share: the data folder, its classes, its rounds and their model."""

import threading
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from fewseg.errors import FewsegError
from fewseg.imaging.data.dataset import Case
from fewseg.imaging.geometry import Scan
from fewseg.imaging.io.reading import read_scan
from fewseg.imaging.naming import some
from fewseg.platform.ui.uploads import Upload, read_upload
from fewseg.platform.viewer import storing
from fewseg.platform.viewer.contents import Contents, NotFound
from fewseg.platform.viewer.legend import LabelParams, Legend, is_class
from fewseg.platform.viewer.picking import Picker
from fewseg.platform.viewer.rounds import Busy, Rounds, Trained
from fewseg.platform.viewer.segmenting import InferParams, Segmented, segment
from fewseg.platform.viewer.showing import viewer_file
from fewseg.settings import validated
from fewseg.trainers.spec import JobSpec

_SESSIONS_KEPT = 3  # each holds a whole scan


class TrainParams(BaseModel):
    steps: int = Field(0, ge=0)
    """0, as an empty cell of the extension gives, leaves it to the server's options."""
    from_scratch: bool = False


@dataclass(frozen=True)
class Recipe:
    """How each round trains."""

    spec: JobSpec
    typed: Mapping[str, Any]
    """What the user has set, but for the settings in a file."""
    minutes: float | None


@dataclass(frozen=True)
class Saved:
    case: str
    path: Path
    history: Path
    notes: list[str]
    """What `check` would now say, and did not before; such as what the label was taken for."""


class Project:
    def __init__(self, root: Path, classes: Sequence[str], recipe: Recipe, rounds: Rounds, scratch: Path) -> None:
        self.root, self.recipe, self.rounds = root, recipe, rounds
        self._classes, self._scratch = classes, scratch
        self._picker = Picker(recipe.spec.data.keep_odd)
        self._sessions: dict[str, Scan] = {}
        self._changing, self._computing = threading.RLock(), threading.Lock()
        self.reread()

    def reread(self) -> Contents:
        """Others may change the folder too. Only the files that have changed are read again."""
        with self._changing:
            trained = self.rounds.trained()
            contents = Contents.read(self.root, self.recipe.spec.data, trained.folder if trained else None)
            legend = Legend.of(contents, self._classes, trained.model.classes if trained else None)
            self._state = contents, legend, trained
            return contents

    def state(self) -> tuple[Contents, Legend, Trained | None]:
        """The folder as it was last read, its classes, and the latest model."""
        if self.rounds.trained() is not self._state[2]:
            self.reread()
        return self._state

    def next_case(self, strategy: str) -> Case | None:
        self.reread()
        contents, _, trained = self.state()
        with self._computing:
            return self._picker.next(strategy, contents, trained.model if trained else None)

    def _with_case(self, name: str) -> Contents:
        contents = self.state()[0]
        return contents if contents.find(name) else self.reread()

    def scan(self, name: str) -> Scan:
        contents = self._with_case(name)
        return read_scan(contents.image(contents.entry(name)))

    def shown(self, name: str) -> tuple[Path, Scan]:
        """The file for the viewer, and the scan in it."""
        contents = self._with_case(name)
        scan = read_scan(source := contents.image(entry := contents.entry(name)))
        return viewer_file(entry.name, source, scan, self._scratch), scan

    def trained(self) -> Trained:
        if not (trained := self.rounds.trained()):
            raise NotFound("There is no model yet. Submit a few labels and train, or start the server with --model.")
        return trained

    def uploaded(self, files: Sequence[Upload]) -> Scan:
        return read_upload(files, self.trained().model.plan.channels)

    def segment(self, scan: Scan, params: InferParams) -> Segmented:
        self.trained()
        _, legend, trained = self.state()
        assert trained
        with self._computing:
            return segment(trained.model, legend, scan, params, self._scratch)

    def open_session(self, scan: Scan) -> str:
        """Hold a scan in memory that is no part of the data set."""
        with self._changing:
            self._sessions[session := uuid.uuid4().hex] = scan
            self._sessions = dict(list(self._sessions.items())[-_SESSIONS_KEPT:])
        return session

    def session(self, session: str, close: bool = False) -> Scan:
        if not (scan := self._sessions.pop(session, None) if close else self._sessions.get(session)):
            raise NotFound(f"There is no session {session!r}; only the last {_SESSIONS_KEPT} are kept. Open another.")
        return scan

    def add_scan(self, name: str, upload: Upload) -> str:
        with self._changing:
            return storing.add_scan(self.reread(), name, upload, self.reread)

    def submit(self, name: str, upload: Upload, params: Mapping[str, Any], sent: str) -> Saved:
        """Make `upload` a scan's label. Whatever keeps it from being trained on is raised: only errors are seen."""
        with self._changing:
            before = self._state[0]
            history = storing.keep_upload(before, name, upload, sent)
            try:
                case, path, drawing = self._store(name, upload, validated(LabelParams, params), history)
            except FewsegError as error:
                raise type(error)(f"The label of {name} is not used. {error} It is kept in {history}.") from None
            after = self.reread()
            if faults := self._faults(after, case, path, drawing):
                raise FewsegError("\n- ".join([f"The label is saved as {path}, but this must be mended:", *faults]))
            return Saved(
                case, path, history, [note for note in after.dataset.notes if note not in before.dataset.notes]
            )

    def _store(
        self, name: str, upload: Upload, params: LabelParams, history: Path
    ) -> tuple[str, Path, storing.Drawing]:
        contents = self.reread()
        entry, legend = contents.entry(name), self._state[1]
        scan = read_scan(contents.image(entry))
        drawing = storing.read_drawing(upload, params, scan.grid, legend)
        if entry.name in contents.cases and contents.cases[entry.name].label and self.rounds.reads_label(entry.name):
            raise Busy("The running training reads the scan's earlier label. Submit it again once that has ended.")
        return entry.name, storing.store_label(contents, entry, scan, drawing, history), drawing

    def _faults(self, contents: Contents, case: str, path: Path, drawing: storing.Drawing) -> list[str]:
        dataset, entry, legend = contents.dataset, contents.find(case), self._state[1]
        if dataset.problems:
            return [*dataset.problems, "Until then, training would stop."]
        if not (entry and entry.label and entry.label.paths == (path,)):
            return [f"It is not paired with {case}, as other files have names like it. Put the scans in images/."]
        names = (legend.offered.get(value, "") for value in drawing.drawn if not dataset.classes.index(value))
        if self.recipe.spec.data.classes and (lost := [name for name in names if name and is_class(name)]):
            return [f"data.classes leaves out {some(lost)}, which training would take for background."]
        return []

    def train(self, params: TrainParams) -> None:
        """What can be known beforehand is raised now: the extension shows a later failure only in a tooltip."""
        with self._changing:
            dataset = self.reread().dataset
            dataset.require_sound()
            if not dataset.labelled:
                raise FewsegError("No training scan has a label yet. Submit one or more.")
            steps = {"steps": params.steps} if params.steps else {}
            self.rounds.start(
                {**self.recipe.typed, **steps}, None if steps else self.recipe.minutes, params.from_scratch
            )

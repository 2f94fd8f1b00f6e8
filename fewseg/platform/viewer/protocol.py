"""Each request of MONAI Label's clients, and its answer in their terms."""

import hashlib
import json
import time
import uuid
from http import HTTPStatus
from pathlib import Path
from typing import Any

from starlette.applications import Starlette
from starlette.responses import FileResponse, PlainTextResponse, Response
from urllib3 import encode_multipart_formdata

from fewseg import __version__
from fewseg.console import say, warn
from fewseg.errors import FewsegError, unknown
from fewseg.imaging.io.formats import stem_of, suffix_of
from fewseg.imaging.io.sources import files_of
from fewseg.platform.viewer.contents import Contents, NotFound, file_name
from fewseg.platform.viewer.picking import STRATEGIES
from fewseg.platform.viewer.project import Project, TrainParams
from fewseg.platform.viewer.rounds import Status, Trained
from fewseg.platform.viewer.segmenting import InferParams
from fewseg.platform.viewer.transport import Call, application
from fewseg.settings import validated
from fewseg.trainers.suggestion.slices import slices_to_draw

MODEL = "fewseg"
"""The name of the one model, and of its trainer."""
_FINAL = "final"
_BYTES = "application/octet-stream"

Json = dict[str, Any]


def _timestamp(seconds: float | None) -> str | None:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds)) if seconds else None


def _task(status: Status) -> Json:
    about = {"id": status.name, "run_id": status.run_id, "status": status.state, "details": status.lines}
    return about | {"start_ts": _timestamp(status.started), "end_ts": _timestamp(status.ended)}


def _counts(contents: Contents) -> Json:
    completed = sum(1 for name, case in contents.cases.items() if case.label and name in contents.entries)
    return {"total": len(contents.entries), "completed": completed}


def _accuracy(contents: Contents, trained: Trained | None) -> float:
    """The extension shows this as the model's accuracy, so it is 0 unless it rests on whole, held-out labels."""
    scores = trained.outcome.get("validation") if trained else None
    if not (trained and scores) or scores["partial"]:
        return 0
    learnt, cases = trained.model.learnt.scans, (contents.cases.get(row["case"]) for row in scores["cases"])
    return (scores["mean"]["dice"] or 0) if all(case and case.voxels not in learnt for case in cases) else 0


def _download(path: Path, name: str) -> Response:
    return FileResponse(path, media_type=_BYTES, filename=name)


class Protocol:
    def __init__(self, project: Project) -> None:
        self._project = project

    def app(self) -> Starlette:
        return application(
            [
                ("GET", "/auth/", lambda _: {"enabled": False}),
                ("GET", "/info/", self.info),
                ("POST", "/activelearning/{strategy}", self.next_scan),
                ("GET", "/datastore/", self.datastore),
                ("PUT", "/datastore/", self.add_scan),
                ("PUT", "/datastore/image", self.add_scan),
                ("GET", "/datastore/image", self.scan),
                ("PUT", "/datastore/label", self.submit),
                ("GET", "/datastore/label", self.label),
                ("POST", "/infer/{model}", self.infer),
                ("POST", "/train/", self.train),
                ("POST", "/train/{model}", self.train),
                ("GET", "/train/", self.training),
                ("DELETE", "/train/", self.stop),
                ("PUT", "/session/", self.open_session),
                ("GET", "/session/{session_id}", self.session),
                ("DELETE", "/session/{session_id}", self.close_session),
            ]
        )

    def info(self, _: Call) -> Json:
        project = self._project
        status, (contents, legend, trained) = project.rounds.status(), project.state()
        models = {}
        if trained:  # the extension runs any model that is listed on each new scan
            model = trained.model
            models[MODEL] = {
                "type": "segmentation",
                "labels": [legend.offered[legend.value_of(name) or 0] for name in model.classes.names[1:]],
                "dimension": model.plan.dims,
                "description": f"{trained.name}. {trained.outcome.get('basis', '')}".strip(),
                "config": InferParams().model_dump(include={"tta", "clean", "force"}),
            }
        progress: Json = {"best_metric": _accuracy(contents, trained)}
        if status and status.state == "RUNNING":
            progress["epoch"], progress["total_epochs"] = project.rounds.progress()
        failed = " (the last training failed; see the server's terminal)" if status and status.state == "ERROR" else ""
        trainer = {"description": "Train, going on from the last model", "config": TrainParams().model_dump()}
        return {
            "name": f"fewseg: {file_name(project.root.name)}{failed}",
            "version": __version__,
            "labels": list(legend.offered.values()),
            "models": models,
            "trainers": {MODEL: trainer},
            "strategies": {name: {"description": description} for name, description in STRATEGIES.items()},
            "scoring": {},
            "datastore": _counts(contents),
            "train_stats": {MODEL: progress},
        }

    def next_scan(self, call: Call) -> Json:
        if (strategy := call.value("strategy")) not in STRATEGIES:
            raise NotFound(unknown("strategy", strategy, STRATEGIES))
        if not (case := self._project.next_case(strategy)):
            return {}
        path, scan = self._project.shown(case.name)
        slices = slices_to_draw(scan)
        if slices["plane"]:
            positions = ", ".join(f"{mm:g}" for mm in slices["positions"])
            say(f"{case.name}: to draw only a few slices, take the {slices['plane']} ones at {positions} mm.")
        with path.open("rb") as file:
            # Without it, Slicer would show whichever file of that name it has in its cache.
            checksum = f"SHA256:{hashlib.file_digest(file, 'sha256').hexdigest()}"
        name = file_name(case.name) + suffix_of(path)
        return {"id": case.name, "name": name, "path": str(path), "checksum": checksum, **slices}

    def datastore(self, call: Call) -> Json:
        contents = self._project.reread()
        objects = {
            name: {
                "image": {"ext": suffix_of(entry.image.paths[0]), "info": {"name": name}},
                "labels": {_FINAL: {"ext": suffix_of(entry.label.paths[0]), "info": {}}} if entry.label else {},
            }
            for name, entry in contents.entries.items()
        }
        return _counts(contents) | ({"objects": objects} if call.values.get("output") == "all" else {})

    def scan(self, call: Call) -> Response:
        path, _ = self._project.shown(name := call.value("image"))
        return _download(path, file_name(name) + suffix_of(path))

    def add_scan(self, call: Call) -> Json:
        upload = call.file("file")
        return {"image": self._project.add_scan(call.values.get("image") or stem_of(Path(upload.name)), upload)}

    def label(self, call: Call) -> Response:
        contents = self._project.reread()
        entry = contents.entry(call.value("label"))
        files = files_of(entry.label) if entry.label and call.values.get("tag", _FINAL) == _FINAL else []
        if len(files) != 1:
            raise NotFound(f"{entry.name} has no label in a single file under that tag. The only tag is {_FINAL!r}.")
        contents.require_inside(*files)
        return _download(files[0], file_name(entry.name) + suffix_of(files[0]))

    def submit(self, call: Call) -> Json:
        if (call.values.get("tag") or _FINAL) != _FINAL:
            raise FewsegError(f"Every label is trained on, so the only tag is {_FINAL!r}. Leave the tag out.")
        saved = self._project.submit(call.value("image"), call.file("label"), call.params, call.text)
        say("\n".join([f"Saved {saved.path}.", *saved.notes]))
        about = {"path": str(saved.path), "history": str(saved.history), "notes": saved.notes}
        return {"image": saved.case, "label": saved.case, **about}

    def infer(self, call: Call) -> Response | Json:
        project, params = self._project, validated(InferParams, call.params)
        project.trained()
        if session := call.values.get("session_id"):
            scan = project.session(session)
        else:
            scan = project.uploaded(call.files["file"]) if "file" in call.files else project.scan(call.value("image"))
        result = project.segment(scan, params)
        for flag in result.flags:
            warn(f"{call.values.get('image') or 'The uploaded scan'}: {flag}")
        about: Json = {"label_names": {name: value for value, name in result.names.items()}}
        about |= {"estimated_dice": result.estimated_dice, "flags": result.flags}
        if call.values.get("output") == "json":
            return about
        name = f"{uuid.uuid4().hex}{params.result_extension}"  # the client saves it under this name
        if call.values.get("output") == "image":
            return Response(
                result.file, headers={"content-disposition": f'attachment; filename="{name}"'}, media_type=_BYTES
            )
        body, kind = encode_multipart_formdata({"params": json.dumps(about), "image": (name, result.file, _BYTES)})
        return Response(body, media_type=kind)

    def train(self, call: Call) -> Response | Json:
        self._project.train(validated(TrainParams, call.params))
        return self.training(Call({}, "", {}))

    def training(self, call: Call) -> Response | Json:
        """The extension asks all the time, and 404 is how it is told no."""
        status = self._project.rounds.status()
        if not status or (call.values.get("check_if_running", "").lower() == "true" and status.state != "RUNNING"):
            return PlainTextResponse("No training is running.", HTTPStatus.NOT_FOUND)
        return _task(status)

    def stop(self, _: Call) -> Json:
        self._project.rounds.stop()
        return _task(status) if (status := self._project.rounds.status()) else {}

    def open_session(self, call: Call) -> Json:
        session = self._project.open_session(self._project.uploaded(call.files.get("files", [])))
        return {"session_id": session, "session_info": {"name": session}}

    def session(self, call: Call) -> Json:
        self._project.session(session := call.value("session_id"))
        return {"name": session}

    def close_session(self, call: Call) -> Json:
        self._project.session(session := call.value("session_id"), close=True)
        return {"name": session}

"""Reading a prediction and its truth when either is a structure set, which has no grid of its own."""

from dataclasses import replace

from fewseg.errors import FewsegError
from fewseg.imaging.geometry import Grid
from fewseg.imaging.io.labels import LabelMap, read_label
from fewseg.imaging.io.rtstruct.files import drawn_as_contours, label_anchor
from fewseg.imaging.io.rtstruct.reading import grid_beside
from fewseg.imaging.io.sources import Source
from fewseg.imaging.metrics.ground_truth import Reference


def _scan_grid(source: Source) -> Grid | None:
    """A label map that is cropped to its contents would cut the other's contours."""
    if files := drawn_as_contours(source):
        return grid_beside(files[0])
    label = read_label(source, drawn=False)
    return label.grid if label.covers == "all" else None


def _read(source: Source, grid: Grid, rois: tuple[str, ...] | None, drawn: bool) -> LabelMap:
    """Whole if it can be, since only then is fewseg's own output known, and a merged class found by its value."""
    try:
        return read_label(source, grid, drawn=drawn)
    except FewsegError:
        if not rois:
            raise
    return read_label(replace(source, rois=rois), grid, drawn=drawn)


def read_with_contours(source: Source, truth: Reference, rois: tuple[str, ...] | None) -> tuple[LabelMap, LabelMap]:
    if label_anchor(source).excludes(label_anchor(truth.source)):
        raise FewsegError(f"{source} and {truth.source} were drawn on different scans. Check that they are one case's.")
    if not (grid := truth.grid or _scan_grid(truth.source) or _scan_grid(source)):
        raise FewsegError(
            f"Neither {source} nor {truth.source} gives the grid of their scan, which an RTSTRUCT's contours need. "
            "Give the data set as the truth."
        )
    return _read(source, grid, rois, drawn=False), _read(truth.source, grid, rois, drawn=True)

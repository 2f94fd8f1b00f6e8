"""Surface meshes and volumes of the classes of a label map."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from fewseg.imaging.classes import ClassTable
from fewseg.imaging.geometry import Grid, bounding_box
from fewseg.imaging.io.writing import new_file

_TRIANGLE = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("unused", "<u2")])


def surface(mask: np.ndarray, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """A closed mesh around `mask`: vertices in patient mm (LPS), and triangles that face outwards."""
    from skimage.measure import marching_cubes

    box = bounding_box(mask)
    if not mask[box].size:
        return np.empty((0, 3)), np.empty((0, 3), int)
    # Just off one half, at which voxels that touch along an edge would pinch the surface.
    vertices, faces, *_ = marching_cubes(np.pad(mask[box] != 0, 1).astype(np.float32), 0.499)
    steps, origin = grid.matrix[:3, :3], grid.matrix[:3, 3]
    vertices = (vertices + np.array([part.start - 1 for part in box])) @ steps.T + origin
    return vertices, faces[:, ::-1] if np.linalg.det(steps) > 0 else faces


def write_stl(vertices: np.ndarray, faces: np.ndarray, path: Path) -> Path:
    triangles = np.zeros(len(faces), _TRIANGLE)
    triangles["corners"] = corners = vertices[faces]
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    triangles["normal"] = normals / np.linalg.norm(normals, axis=1, keepdims=True)
    with new_file(path) as draft:  # 3D Slicer takes the coordinate system from the header
        draft.write_bytes(b"fewseg SPACE=LPS".ljust(80) + len(faces).to_bytes(4, "little") + triangles.tobytes())
    return path


def write_surfaces(indices: np.ndarray, grid: Grid, classes: ClassTable, name: str, folder: Path | str) -> list[Path]:
    """NAME_VALUE_CLASS.stl for each class that is present."""
    paths = []
    for index in range(1, len(classes)):
        vertices, faces = surface(indices == index, grid)
        title = re.sub(r"\W+", "_", classes.names[index].removeprefix(f"class {classes.values[index]}"))[:60]
        if len(faces):
            stem = f"{name}_{classes.values[index]}_{title}".rstrip("_")
            paths.append(write_stl(vertices, faces, Path(folder) / f"{stem}.stl"))
    return paths


def volumes(indices: np.ndarray, grid: Grid, classes: ClassTable) -> list[dict[str, Any]]:
    return volumes_of([int(np.count_nonzero(indices == index)) for index in range(1, len(classes))], grid, classes)


def volumes_of(counts: list[int], grid: Grid, classes: ClassTable) -> list[dict[str, Any]]:
    """A row for each foreground class, with "ml" None where the voxels have no known volume."""
    voxel = grid.voxel_ml
    return [
        {"value": value, "class": name, "voxels": count, "ml": voxel and round(count * voxel, 4)}
        for value, name, count in zip(classes.values[1:], classes.names[1:], counts, strict=True)
    ]

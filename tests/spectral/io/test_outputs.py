import errno
import json
import resource
import subprocess
import sys
import tempfile

import nibabel
import numpy as np
import pytest
import tifffile

from fewseg import FewsegError, spectral

# Writes one result over copies of another, killed before its first, second, ... use of the file system.
KILLED = """
import itertools, os, shutil, signal, sys
from pathlib import Path
import numpy as np
from fewseg.spectral import run, segmentation

result = run(np.load("new.npy"))
segmentation.write(result, Path("new"))
for step in itertools.count():
    folder = Path(shutil.copytree("old", f"killed/{step}"))
    if not os.fork():
        uses = itertools.count()
        def strike(event, arguments):
            changes = event in ("os.rename", "os.remove") or (event == "open" and "w" in str(arguments[1]))
            if changes and next(uses) == step:
                os.kill(os.getpid(), signal.SIGKILL)
        sys.addaudithook(strike)
        segmentation.write(result, folder)
        os._exit(0)
    if not os.wait()[1]:
        break
"""


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.fixture
def old(tmp_path, painted, disk, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("new.npy", painted(disk[::-1, 3:], seed=1))
    spectral.segment(painted(disk), "old", method="otsu")
    return contents(tmp_path / "old")


def test_kill_9_at_any_moment_leaves_files_of_one_result_only(tmp_path, old):
    subprocess.run([sys.executable, "-c", KILLED], check=True)
    new, folders = contents(tmp_path / "new"), list((tmp_path / "killed").iterdir())
    assert len(folders) > 16 and all(old[name] != new[name] for name in old)
    for folder in folders:
        left = contents(folder)
        assert left.items() <= old.items() or left.items() <= new.items(), folder
        assert "result.json" not in left or left in (old, new), folder


@pytest.mark.parametrize(
    ("room", "message"), [(1000, "labels.npy: File too large"), (8000, "overlay.png: File too large")]
)
def test_a_full_disk_leaves_the_earlier_result(tmp_path, old, room, message):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, before[1]))
    try:
        with pytest.raises(FewsegError, match=f"Cannot write .*{message}.*Nothing was replaced"):
            spectral.segment("new.npy", "old", overwrite=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert contents(tmp_path / "old") == old and not list((tmp_path / "old").glob(".*"))


def test_labels_in_the_earlier_results_format_do_not_outlive_it(tmp_path, old):
    nibabel.save(nibabel.Nifti1Image(np.moveaxis(np.load("new.npy"), 0, -1)[:, :, None], np.eye(4)), "new.nii")
    (tmp_path / "old" / "notes.txt").write_text("mine")
    spectral.segment("new.nii", "old", overwrite=True)
    assert set(contents(tmp_path / "old")) == set(old) - {"labels.tif"} | {"labels.nii.gz", "notes.txt"}


def test_a_folder_that_cannot_be_written_is_refused_before_the_work(tmp_path, monkeypatch):
    def refuse(**_):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(tempfile, "TemporaryFile", refuse)
    with pytest.raises(FewsegError, match=r"Cannot write in .*: Read-only file system\. Give another --out"):
        spectral.segment(tmp_path / "never read.npy", tmp_path / "a" / "b")


def test_spaces_and_accents_in_paths_and_nothing_is_written_beside_the_data(tmp_path, painted, disk):
    data, out = tmp_path / "données (copie 2) [é]", tmp_path / "résultat 吩"
    data.mkdir()
    for number, plane in enumerate(painted(disk)):
        tifffile.imwrite(data / f"énergie {number}.tif", plane)
    np.savetxt(tmp_path / "vérité.csv", disk, "%d", ",")
    before = {path: path.stat().st_ctime_ns for path in (data, *data.iterdir())}
    result = spectral.segment(data, out, truth=tmp_path / "vérité.csv")
    assert result["v_measure"] == pytest.approx(1) and json.loads((out / "result.json").read_text())["bins"] == 5
    assert {path: path.stat().st_ctime_ns for path in (data, *data.iterdir())} == before


def test_overwrite_spares_a_mask_that_is_named_like_a_result(tmp_path, painted, disk):
    np.save(mask := tmp_path / "labels.npy", 7 * disk)
    with pytest.raises(FewsegError, match="is an input"):
        spectral.segment(painted(disk), tmp_path, truth=mask, overwrite=True)
    assert np.load(mask).max() == 7

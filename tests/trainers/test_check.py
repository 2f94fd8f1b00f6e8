import json
import subprocess
import sys

import pytest

import fewseg
from fewseg.imaging.phantom import write_phantom


def test_check_reports_and_draws_without_overwriting(tmp_path):
    data = write_phantom(tmp_path / "data", cases=5, labelled=4)
    first, second = (fewseg.check(data, labelled=2, out=tmp_path / "out") for _ in range(2))
    assert [first[key] for key in ("labelled", "unlabelled", "classes", "problems")] == [4, 1, [0, 1, 2, 3, 4], []]
    assert first["patients"] == {"labelled": 2, "unlabelled": 2, "validation": 1, "test": 0}
    assert (first["plan"]["network"], first["spacings"]["median"]) == ("2D", [16, 4.5, 4.5])
    assert sorted(map(str, (tmp_path / "out").iterdir())) == [second["sheet"], first["sheet"]]


def test_check_loads_torch_only_to_refuse_a_training_setting(tmp_path):
    data = write_phantom(tmp_path / "data", cases=1)
    call = "fewseg.check(sys.argv[1], preset='quick', settings={'plan.patch_2d': 32})['plan']['patch']"
    script = f"import sys, fewseg; print({call}, 'torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script, data], text=True) == "32 x 32 False\n"
    for key, meant in {"plan.pach": "patch", "stesp": "steps"}.items():
        with pytest.raises(fewseg.FewsegError, match=meant):
            fewseg.check(data, settings={key: 1})


def test_with_problems_the_whole_report_is_printed_before_status_2(tmp_path, cli):
    data = write_phantom(tmp_path / "data", cases=3)
    (data / "images/synthetic_001.nii.gz").unlink()
    (data / "labels/synthetic_002.nii.gz").write_text("")
    done = cli("check", data, "--json")
    assert (done.returncode, len(json.loads(done.stdout)["problems"])) == (2, 2)
    assert "synthetic_001" in done.stderr
    assert "Traceback" not in done.stderr

"""The Review page, through Streamlit's own test runner, which needs no server."""

from streamlit.testing.v1 import AppTest

import fewseg
from tests.trainers.inference.test_summaries import MODEL, TAG, scans  # noqa: F401

SCRIPT = "from fewseg.dashboard.views import review; review.page()"


def text(app):
    assert not app.exception
    return " ".join(element.proto.body for element in app.get("html"))


def test_a_folder_opens_on_its_worst_scan(scans, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.setenv("FEWSEG_HOME", str(tmp_path / "home"))
    app = AppTest.from_string(SCRIPT, default_timeout=60)
    assert "No predictions yet" in text(app.run())
    fewseg.predict(MODEL, scans, tmp_path / "out")
    assert '"heading">lost<' in text(app.run()) and "Dice is low" in text(app) and TAG not in text(app)
    assert [title.split()[0] for title in app.selectbox[1].options] == ["lost", "<img", "good"]
    (scans / "good.nii.gz").unlink()
    assert "is no longer at" in text(app.selectbox[1].set_value("good.nii.gz").run())
    assert len(app.sidebar.toggle[0].set_value(True).run().selectbox[1].options) == 1

import json
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from fewseg import FewsegError, spectral
from fewseg.spectral import Model, PaperClustering, PottsMixture, SpectralSettings, run


@pytest.mark.parametrize("method", ["potts", "kmeans", "ward", "ibgmm", "otsu"])
def test_a_stored_model_repeats_its_labels(tmp_path, painted, disk, method):
    bins = painted(disk, contrast=4)
    result = run(bins, SpectralSettings(method=method, clusters=2))
    result.model.save(tmp_path / "model.npz")
    assert np.array_equal(run(bins, model=Model.load(tmp_path)).labels, result.labels)


def test_a_model_keeps_its_numbers_on_an_image_of_another_size_and_drift(phantom):
    first, other = run(phantom.bins), spectral.phantom((80, 120), seed=1)
    cluster_of = np.array([np.bincount(first.labels[phantom.mask == value]).argmax() for value in range(5)])
    labels = run(spectral.Bins(other.counts[..., ::-1], other.air[..., ::-1]), model=first.model).labels
    assert np.mean(labels == cluster_of[other.mask[:, ::-1]]) > 0.995


def test_a_model_refuses_what_it_was_not_fitted_to(phantom):
    model = run(phantom.bins).model
    with pytest.raises(FewsegError, match="fitted to 5 bins"):
        run(np.ones((3, 9, 9)), model=model)
    with pytest.raises(FewsegError, match="--air"):
        run(phantom.counts, model=model)
    with pytest.raises(FewsegError, match="fixes clusters"):
        run(phantom.bins, SpectralSettings(clusters=3), model=model)


def test_a_damaged_pickled_or_newer_model_is_refused(tmp_path, painted, disk):
    run(painted(disk)).model.save(path := tmp_path / "model.npz")
    arrays = dict(np.load(path))
    newer = json.dumps(json.loads(str(arrays["about"])) | {"format": 99})
    changes = {"Upgrade": {"about": newer}, "pickle": {"means": np.array([{}])}, "Cannot read": {"matrix": np.eye(2)}}
    for message, change in changes.items():
        np.savez(path, **arrays | change)
        with pytest.raises(FewsegError, match=message):
            Model.load(path)


@pytest.mark.parametrize("estimator", [PottsMixture(), PaperClustering("kmeans", 2, reduce="ica")], ids=str)
def test_estimators(painted, disk, estimator):
    with pytest.raises(NotFittedError):
        estimator.predict(painted(disk))
    fitted = clone(estimator)
    assert np.array_equal(fitted.fit_predict(painted(disk, contrast=12)), disk) and fitted.n_clusters_ == 2
    assert fitted.score(painted(disk[::-1], contrast=12, seed=1), disk[::-1]) > 0.95
    assert fitted.set_params(n_clusters=3).fit(painted(disk)).n_clusters_ == 3


@pytest.mark.parametrize("stored", sorted(Path(__file__).parent.glob("stored/*/*.npz")), ids=lambda path: path.stem)
def test_the_models_of_every_format_still_label(tmp_path, painted, disk, stored):
    """Never regenerate a folder of `stored/`; add another."""
    assert np.mean(run(painted(disk, seed=1), model=Model.load(stored)).labels == disk) > 0.99
    (cut := tmp_path / "model.npz").write_bytes(stored.read_bytes()[:900])
    with pytest.raises(FewsegError, match="Cannot read the model"):
        Model.load(cut)

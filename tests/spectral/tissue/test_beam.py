import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from fewseg import spectral
from fewseg.spectral import Bins, Model, SpectralSettings, run
from fewseg.spectral.materials.attenuation import linear, response
from fewseg.spectral.tissue import layers

pytestmark = pytest.mark.filterwarnings("error")
EDGES = (20, 33, 41, 50, 70, 120)
WATER, IODINE, PTFE = (response(EDGES) @ linear(name) for name in ("water", "iodine", "PTFE"))
SHAPE = (72, 88)


def distance(row, column, zoom=1):
    rows, columns = np.indices(np.multiply(SHAPE, zoom)) / zoom
    return np.hypot(rows - row, columns - column)


def piece(*inserts, taper=0.0, texture=0.15, seed=0, zoom=1):
    """The attenuation of 4 cm of meat in open beam, which hardens, under (spectrum, depth) pairs."""
    random, depth = np.random.default_rng(seed), 30 - distance(36, 44, zoom)
    field = gaussian_filter(random.normal(size=depth.shape), 5 * zoom)
    thickness = (4 + texture * field / field.std()) * np.clip(depth / (taper + 1e-9), 0, 1)
    signal = sum(np.multiply.outer(*layer) for layer in [(WATER, thickness), *inserts])
    signal[0] -= 0.05 * signal[0] ** 2
    return (signal + random.normal(0, 0.01, signal.shape)).astype(np.float32)


BODY, DISK = distance(36, 44) < 30, distance(32, 38) < 7


@pytest.mark.parametrize("taper", [0, 10])
@pytest.mark.parametrize("counts", [False, True])
def test_open_beam_meat_and_an_insert_are_three_clusters(taper, counts):
    values = piece((PTFE, 0.15 * DISK), taper=taper)
    result = run(Bins(1e4 * np.exp(-values), np.full(5, 1.02e4)) if counts else values, truth=1 * BODY + DISK)
    assert len(result.table) == 3 and result.scores["v_measure"] > 0.85
    assert len(result.boxes) == 1 and result.labels[0, 0] == 0
    assert any("geometry=ct" in note for note in result.notes) != counts


@pytest.mark.parametrize("taper", [0, 10])
def test_nothing_is_found_in_a_blank_piece(taper):
    result = run(piece(taper=taper))
    assert len(result.table) == 2 and "Nothing found" in result.notes[0]


def test_an_insert_in_the_rim_is_found_and_named():
    disk = distance(36, 66) < 5
    result = run(piece((IODINE, 0.003 * disk), taper=14), SpectralSettings(edges=EDGES))
    names = np.array([row["material"] for row in result.table])[result.labels]
    assert np.mean(names[disk] == "iodine") > 0.9 and np.mean(names[~disk] == "iodine") < 0.01
    assert (names[~BODY] == "air").all()


def test_an_even_body_is_ambiguous_unless_it_has_an_air_scan():
    values = piece((PTFE, 0.15 * DISK + 0.4 * (distance(42, 56) < 6)), texture=0)
    as_ct = run(values)
    assert len(as_ct.table) == 4 and "geometry=projection" in as_ct.notes[0]
    for result in run(Bins(np.exp(-values), np.ones(5))), run(values, SpectralSettings(geometry="projection")):
        assert len(result.table) == 3 and not result.notes


def test_unlike_objects_in_open_beam_are_no_tissue():
    first, second = distance(36, 22) < 14, distance(36, 64) < 14
    values = np.multiply.outer(PTFE, first) + np.multiply.outer(0.02 * IODINE, second)
    values += np.random.default_rng(0).normal(0, 0.01, values.shape)
    result = run(Bins(np.exp(-values), np.ones(5)), truth=first + 2 * second)
    assert result.scores["v_measure"] > 0.99 and "no single body" in result.notes[0]


def test_a_count_seeds_and_a_stored_model_know_the_open_beam(tmp_path):
    values, moved = piece((IODINE, 0.003 * DISK), taper=8), distance(42, 50) < 6
    result = run(values, SpectralSettings(clusters=3))
    result.model.save(tmp_path / "model.npz")
    labels = run(piece((IODINE, 0.003 * moved), taper=8, seed=1), model=Model.load(tmp_path)).labels
    assert np.mean(labels == 1 * BODY + moved) > 0.96 and labels[moved].mean() > 1.9
    seeds = spectral.seed_mask(SHAPE, [(5, (0, 0), (4, 4)), (6, (45, 45), (50, 50)), (7, (30, 36), (34, 40))])
    assert np.array_equal(run(values, seeds=seeds).labels, 5 + result.labels)


def test_a_shrunk_image_has_no_class_too_faint_for_its_pixels(monkeypatch):
    monkeypatch.setattr(layers, "LARGEST", 2000)
    disk, faint = distance(32, 38, 2) < 7, distance(44, 52, 2) < 7
    result = run(piece((IODINE, 0.003 * disk + 0.00012 * faint), taper=6, zoom=2))
    assert result.model.core.background.cell == 4 and len(result.table) == 3
    assert np.mean((result.labels == 2) == disk) > 0.999

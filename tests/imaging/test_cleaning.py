import numpy as np
import pytest

from fewseg.imaging.classes import IGNORE
from fewseg.imaging.cleaning import Piece, remove_stray_pieces


@pytest.mark.parametrize(
    ("length", "certainty", "spared_as", "becomes"),
    [(20, 0.9, None, 1), (20, 0.9, IGNORE, IGNORE), (20, 0.6, None, 0), (2, 1, IGNORE, 0)],
    ids=["fragment", "fragment in a pseudo-label", "doubtful", "small"],
)
def test_a_second_piece_goes_only_if_small_or_doubtful(length, certainty, spared_as, becomes):
    labels, certainties = np.zeros((1, 3, 100), np.uint8), np.full((1, 3, 100), 0.95)
    labels[0, 0, :50] = labels[0, 0, 60 : 60 + length] = 1
    labels[0, 2, ::2] = 2
    certainties[..., 60:] = certainty
    expected = labels.copy()
    expected[0, 0, 60 : 60 + length] = becomes
    removed = remove_stray_pieces(labels, certainties, (1,), spared_as)
    assert (labels == expected).all()
    assert removed == [Piece(1, length, doubtful=certainty < 0.9)] * (becomes == 0)

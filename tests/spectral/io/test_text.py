import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fewseg import FewsegError
from fewseg.spectral import load_bins


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "a.csv"

    def matrix(text, encoding="utf-8"):
        path.write_text(text, encoding, newline="")
        return load_bins(path).values[0]

    return matrix


@pytest.mark.parametrize(
    "text",
    [
        "1.5,2,3\n4,,6\n",
        "\ufeff1,5;2;3\r\n4;;6\r\n\r\n",
        "1.5,2,3\r4,,6\r,,\r,,\r",
        "Bin 1\n1.5\t2\t3\n4\tNaN\t6",
        "2024 scan\n\n1.5,2,3\n\n4,,6",
        "Exposure,0.5,\n,,\n1.5,2,3\n4,,6",
        '"1.5","2","3"\n"4","nan","6"',
        ",0,1,2\n0,1.5,2,3\n1,4,,6\n",
        ",low,middle,high\n0,1.5,2,3\n1,4,,6\n",
        '"","V1","V2","V3"\n"1",1.5,2,3\n"2",4,NA,6\n',
        "a,b,c,\n1.5,2,3,\n4,N/A,6,\n",
        "0,1,2\n1.5,2,3\n4,,6\n",
        "# exported\n 1.5  2 3\n 4 nan 6\n",
        "Values,,\nbin10,bin9,bin8\n-,-,-\n3,2,1.5\n6,,4\n",
        "bin1,bin2,bin3,Remarks\n1.5,2,3,checked\n4,,6,\n",
        "```csv\n\uff11\uff0e\uff15,2,3\n4,,6\n```\n",
    ],
)
def test_text_as_programs_save_it(read, text):
    assert np.array_equal(read(text), [[1.5, 2, 3], [4, np.nan, 6]], equal_nan=True)


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ("15\xa0918;2\n3;4", 15918),
        ("1.015.918;2.000\n3;4", 1015918),
        ("15.918,5;2.000\n3;4", 15918.5),
        ('"15,918.5",2\n3,4', 15918.5),
        ("15.918\t2.000\n3.000\t4.500", 15.918),
        ("15,918;2,000\n3,000;4,500", 15.918),
        ("15,918\t0,200\n3\t4", 15.918),
        ("\u22120.5,2\n3,4", -0.5),
    ],
)
def test_marks_within_numbers(read, text, first):
    assert read(text)[0, 0] == first


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("900;15.918\n3;4", "15.918 in line 1 may be 15918 or about 15"),
        ("15,918\t2,000\n3,000\t4,500", "15,918 in line 1 may be"),
        ("15.918\t900\n3.000\t4.500", "15.918 in line 1 may be"),
        ("#DIV/0!,2,3\n4,5,6\n7,8,9\n", "line 1, column 1 holds '#DIV/0!'"),
        ("a,b,c\n\n1,2 5,3\n4,5,6", "line 3, column 2 holds '2 5'"),
        ("1,2,3\n4,5,6\n7,8,9\n1,2", "line 4 has 2 values, and the others have 3"),
        ("x,bin1,bin2\n5,2,3\n4,5,6", "column 'x' is not named like the bins"),
        ("a,b,c\n", "no row of numbers"),
        ("", "it is empty"),
        ("1,2,3\0\0\0", "it is not text"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named_with_its_line(read, text, message):
    with pytest.raises(FewsegError, match=message):
        read(text)


def test_a_dead_row_keeps_its_place(read):
    assert np.isnan(read("0,1,2\n,,\n1,2,3\n,,\n4,5,6\n")).all(1).tolist() == [True, False, True, False]
    assert np.isnan(read("1,,3\n,,\n4,5,6\n,,\n")).all(1).tolist() == [False, True, False]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
def test_a_title_may_be_in_any_encoding(read, encoding):
    assert read("Attenuation in µ\r\n1\t2\r\n3\t4", encoding).tolist() == [[1, 2], [3, 4]]


@given(st.integers(0, 99), st.sampled_from(",;\t "), st.sampled_from(["%.18e", "%.4f", "%d"]))
def test_what_numpy_saves_is_read_back(read, seed, separator, form):
    array = np.random.default_rng(seed).integers(-(10**seed % 99_991) - 9, 30_000, (4, 5))
    assert np.array_equal(read("\n".join(separator.join(form % value for value in row) for row in array)), array)

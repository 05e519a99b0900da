"""JSON that is written in pieces, with the standard library's whole text as the oracle."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from deployments.ingress.http.json_pieces import SCALARS_PER_PIECE, LazyArray, json_pieces

SCALARS = st.none() | st.booleans() | st.integers() | st.floats(-1e9, 1e9) | st.text()
DATA = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner))


def compact(value):
    return json.dumps(value, separators=(",", ":"))


@given(DATA)
def test_the_pieces_add_up_to_the_whole_text(value):
    text = "".join(json_pieces(value))
    assert text.isascii()
    assert compact(json.loads(text)) == compact(value)  # 1e-7 and 1e-07 are the same number.


@pytest.mark.parametrize("text", ["NaN", "-Infinity", "é\u2028😀", "half a pair: \ud83d"])
def test_any_text_is_written_as_the_standard_library_writes_it(text):
    assert "".join(json_pieces({"text": text})) == compact({"text": text})


@pytest.mark.parametrize("number", ["nan", "inf", "-inf"])
def test_a_number_that_json_cannot_hold_is_an_error(number):
    with pytest.raises(ValueError, match="not JSON compliant"):
        list(json_pieces({"score": float(number)}))


@pytest.mark.parametrize("length", [0, 1, 4, 5, 8])
@pytest.mark.parametrize("size", [1, SCALARS_PER_PIECE // 4, SCALARS_PER_PIECE * 2])
def test_lazy_arrays_and_iterators_are_written_as_arrays(length, size):
    array = LazyArray(range(length), lambda number: [number], scalars_per_element=size)
    expected = {"rows": [[[number] for number in range(length)], []]}
    assert "".join(json_pieces({"rows": iter([array, LazyArray([])])})) == compact(expected)


def test_a_piece_builds_only_its_own_elements():
    built = []
    pieces = json_pieces(LazyArray(range(100), built.append, SCALARS_PER_PIECE // 4))
    assert next(pieces) + next(pieces) == "[null,null,null,null"
    assert built == [0, 1, 2, 3]

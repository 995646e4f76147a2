"""Properties of the hand-written decoders: they agree with naive readers, and damage is only ever a user's error."""

import io
import json
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from calibrant.columns import match_columns
from calibrant.errors import InvalidRequestError
from calibrant.settings import Settings
from calibrant.wire.json_body import decode_json
from calibrant.wire.npy import decode_npy, decode_npz, encode_npy, encode_npz
from calibrant.wire.oip import OipFormat
from calibrant.wire.rows import read_numbers
from support.bodies import npy, npz

numbers = st.floats(-1e30, 1e30) | st.integers(-(2**70), 2**70)
nests = st.recursive(numbers | st.sampled_from([None, True, "1", "["]), lambda inner: st.lists(inner, max_size=3))
tables = st.integers(1, 3).flatmap(
    lambda width: st.lists(st.lists(numbers, min_size=width, max_size=width), max_size=4)
)
numeric = arrays.arrays(arrays.floating_dtypes() | arrays.integer_dtypes(), arrays.array_shapes(min_side=0, max_side=3))


def naive_shape(value):
    """The shape of a rectangular nest of numbers, or None."""
    if type(value) is not list:
        return () if type(value) in (int, float) else None
    shapes = set(map(naive_shape, value))
    return (len(value), *shapes.pop()) if len(shapes) == 1 and None not in shapes else None


@settings(max_examples=400)
@given(nests | tables, st.sampled_from(["a", "[", "]["]))
@example([[1, 2], [3], [4, 5, 6]], "a")
@example([[1, [2]], [3, 4]], "a")
@example([[[1, 2], []], [3, 4]], "a")
@example([1, [2, 3]], "a")
@example([[1, 2], 3, 4], "a")
def test_json_arrays_are_read_exactly_or_refused(value, domain):
    fields = decode_json(json.dumps({"domain": domain, "inputs": value}).encode(), 2**20)
    assert fields["domain"] == domain
    shape = naive_shape(value)
    if shape and len(shape) <= 8:
        np.testing.assert_array_equal(read_numbers(fields["inputs"], "inputs")[0], np.array(value, float), strict=True)
    else:
        with pytest.raises(InvalidRequestError):
            read_numbers(fields["inputs"], "inputs")


def test_a_repeated_json_key_keeps_its_last_value():
    assert np.array_equal(decode_json(b'{"inputs": [1], "inputs": [2]}', 100)["inputs"], [2])


@given(numeric, st.booleans(), st.sampled_from([(1, 0), (2, 0)]))
def test_npy_and_npz_agree_with_numpy(array, fortran, version):
    array, stream = np.asfortranarray(array) if fortran else array, io.BytesIO()
    np.lib.format.write_array(stream, array, version)
    np.testing.assert_array_equal(decode_npy(stream.getvalue()), array, strict=True)
    np.testing.assert_array_equal(np.load(io.BytesIO(encode_npy(array))), array, strict=True)
    np.testing.assert_array_equal(decode_npz(npz(np.savez_compressed, a=array), 2**20)["a"], array, strict=True)
    np.testing.assert_array_equal(np.load(io.BytesIO(encode_npz({"a": array})))["a"], array, strict=True)


_OIP = {"inputs": [{"name": "x", "shape": [1, 2], "datatype": "FP32", "parameters": {"binary_data_size": 8}}]}
_HEAD = json.dumps(_OIP).encode()
_WIDE = b'{"inputs": [{"name": "x", "shape": [200], "datatype": "INT8", "parameters": {"binary_data_size": 200}}]}'


@pytest.mark.parametrize(
    ("decode", "body"),
    [
        (decode_npy, npy(np.ones((2, 3)))),
        (lambda body: decode_npz(body, 2**20), npz(model="a", **{"inputs.0": np.ones(2)})),
        (lambda body: decode_npz(body, 2**20), npz(np.savez_compressed, names=["a", "b"])),
        (lambda body: decode_json(body, 2**20), b'{"model": "a", "options": {"b": [1]}, "inputs": [[1.5, 2], [3, 4]]}'),
        (lambda body: OipFormat(b"", "a", b"%d" % len(_HEAD)).decode(body, Settings()), _HEAD + bytes(8)),
    ],
    ids=["npy", "npz", "compressed npz", "json", "oip"],
)
@pytest.mark.filterwarnings("ignore")
def test_any_damage_is_read_or_refused_and_a_cut_body_is_refused(decode, body):
    decode(body)
    for position in range(len(body)):
        with pytest.raises(InvalidRequestError):
            decode(body[:position])
        for byte in b"\0\1\x09-9[\xff":
            with suppress(InvalidRequestError):
                decode(body[:position] + bytes([byte]) + body[position + 1 :])


def test_binary_values_are_counted_however_narrow_their_type():
    rows = np.zeros((3, 2), np.int8)
    assert decode_npy(npy(rows), 6).size == decode_npz(npz(model="a", inputs=rows), 2**20, 6)["inputs"].size == 6
    for decode in (
        lambda: decode_npy(npy(rows), 5),
        lambda: decode_npz(npz(inputs=rows, outputs=rows), 2**20, 11),
        lambda: OipFormat(b"", "a", b"%d" % len(_WIDE)).decode(_WIDE + bytes(200), Settings(max_values=199)),
    ):
        with pytest.raises(InvalidRequestError, match="more than"):
            decode()


@given(st.lists(st.text("abcß ", min_size=1), unique_by=lambda name: name.strip().casefold()), st.randoms())
def test_columns_match_in_any_order_and_case(wanted, random):
    given_names = [name.upper() for name in random.sample([*wanted, "extra"], len(wanted) + 1)]
    assert [given_names[index] for index in match_columns(given_names, wanted, "inputs")] == [
        name.upper() for name in wanted
    ]


def test_letter_case_counts_between_names_that_differ_in_nothing_else():
    assert match_columns(["p", "q", "P"], ["P", "p", "Q"], "inputs") == [2, 0, 1]
    with pytest.raises(InvalidRequestError, match="no column named 'P'"):
        match_columns(["p"], ["P", "p"], "inputs")

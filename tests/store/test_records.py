import json

import numpy as np
import pytest
import safetensors
import safetensors.numpy

from calibrant_store import Key, UnreadableRecordError, decode_record, encode_record, history
from calibrant_store.history import REPLAY_SECONDS, REPLAY_WRITES, Blob, History

ARRAYS = {
    "transposed": np.arange(6.0).reshape(2, 3).T,
    "strided": np.arange(10, dtype=np.float32)[::3],
    "scalar": np.array(2),
    "empty": np.zeros((0, 4)),
    "mask": np.array([True, False]),
    "gaps": np.array([np.nan, -np.inf]),
}


def test_a_record_round_trips():
    header = {"method": "zca", "format": 7, "names": ["Δv", None], "figure": 0.1 + 0.2}
    decoded, arrays = decode_record(encode_record(header, ARRAYS))
    assert decoded == header
    assert arrays.keys() == ARRAYS.keys()
    for name, array in ARRAYS.items():
        np.testing.assert_array_equal(arrays[name], array, strict=True)
    assert decode_record(encode_record({}, {})) == ({}, {})


def test_a_record_is_a_plain_safetensors_file(tmp_path):
    (tmp_path / "record").write_bytes(encode_record({"a": 1}, ARRAYS))
    with safetensors.safe_open(tmp_path / "record", "numpy") as file:
        assert json.loads(file.metadata()["calibrant"]) == {"format": 1, "header": {"a": 1}}
        np.testing.assert_array_equal(file.get_tensor("transposed"), ARRAYS["transposed"])


def test_a_truncated_or_foreign_record_is_corrupt():
    blob = encode_record({}, ARRAYS)
    for damaged in [*(blob[:end] for end in range(len(blob))), b"\xff" * 64, safetensors.numpy.save({})]:
        with pytest.raises(UnreadableRecordError, match="corrupt"):
            decode_record(damaged)


def test_a_newer_record_asks_for_an_upgrade():
    blob = safetensors.numpy.save({}, metadata={"calibrant": '{"format": 2}'})
    with pytest.raises(UnreadableRecordError, match=r"newer format 2.*upgrade"):
        decode_record(blob)


def test_a_history_stays_bounded(monkeypatch):
    blob, state = Blob(name="", size=0, digest=""), History()
    for index in range(REPLAY_WRITES + 1):
        state = state.adding(blob, blob, {}, keep=2).with_receipt("put", str(index))
    assert (len(state.versions), len(state.receipts)) == (2, REPLAY_WRITES)
    assert (state.replayed("put", "0"), state.replayed("put", "1"), state.replayed("delete", "1")) == (None, 2, None)
    assert History.decode(state.encode(), Key("m", "d")) == state
    tomorrow = history.time.time() + REPLAY_SECONDS
    monkeypatch.setattr(history.time, "time", lambda: tomorrow)
    assert state.replayed("put", "1") is None
    assert len(state.with_receipt("put", "new").receipts) == 1

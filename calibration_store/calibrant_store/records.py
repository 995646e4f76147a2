"""A record is a safetensors file: named arrays, with a format version and a JSON header in its metadata."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import orjson
import safetensors.numpy
from numpy.typing import NDArray
from safetensors import SafetensorError

from calibrant_store.errors import UnreadableRecordError

FORMAT = 1


def encode_record(header: dict[str, Any], arrays: Mapping[str, NDArray[Any]]) -> bytes:
    """Equal contents give equal bytes. JSON has no NaN or infinity, so in `header` they become null."""
    # One metadata entry, because safetensors writes several in an arbitrary order.
    envelope = orjson.dumps({"format": FORMAT, "header": header}, option=orjson.OPT_SERIALIZE_NUMPY)
    # safetensors copies an array's memory as it lies, whatever its strides.
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    return safetensors.numpy.save(contiguous, metadata={"calibrant": envelope.decode()})


def decode_record(blob: bytes) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
    try:
        # safetensors returns metadata only from files on disk. Its header is a length, then that much JSON.
        table = orjson.loads(memoryview(blob)[8 : 8 + int.from_bytes(blob[:8], "little")])
        envelope = orjson.loads(table["__metadata__"]["calibrant"])
        if envelope["format"] > FORMAT:
            raise UnreadableRecordError(
                f"the record has the newer format {envelope['format']}, and this release reads up to {FORMAT}: "
                "upgrade Calibrant, or roll the domain back"
            )
        return envelope["header"], safetensors.numpy.load(blob)
    except (SafetensorError, ValueError, KeyError, TypeError):
        raise UnreadableRecordError("the record is corrupt: roll the domain back, or calibrate it again") from None

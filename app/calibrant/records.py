"""What a domain's two stored blobs hold: the fitted record, and the samples that it was fitted on."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import orjson
import torch

from calibrant.monitoring import Baseline
from calibrant.wire.rows import Floats, Names
from calibrant_models.parts import pack, unpack
from calibrant_store import UnreadableRecordError, decode_record, encode_record

_CALIBRATION = "calibration."
_PROFILE = "profile."
# What the Python objects around a cached record's arrays weigh.
_OVERHEAD_BYTES = 8192


@dataclass(frozen=True)
class Samples:
    """A domain's calibration data. `held_out` predicts the first rows of `outputs`, each from the other rows."""

    arrays: dict[str, Floats]
    input_names: Names
    output_names: Names
    held_out: Floats | None = None

    @property
    def size(self) -> int:
        return sum(array.size for array in self.arrays.values())


@dataclass(frozen=True)
class Fitted:
    """What predicting needs of a record. `profile` holds per-column statistics of the samples."""

    fingerprint: str
    calibration: Any
    profile: dict[str, Floats]
    input_names: Names
    output_names: Names
    baseline: Baseline
    digest: str
    size: int
    _resident: dict[torch.device, Any] = field(default_factory=dict)

    def on(self, device: torch.device | None) -> Any:
        """The calibration on `device`, where it stays for as long as this record is cached."""
        if device is None:
            return self.calibration
        if device not in self._resident:
            self._resident[device] = self.calibration.to(device)
        return self._resident[device]


def encode_samples(samples: Samples) -> bytes:
    held_out = {} if samples.held_out is None else {"held_out": samples.held_out}
    return encode_record(_names(samples), samples.arrays | held_out)


def decode_samples(blob: bytes) -> Samples:
    header, stored = decode_record(blob)
    arrays = dict(stored)
    held_out = arrays.pop("held_out", None)
    with _readable():
        return Samples(arrays, header["input_names"], header["output_names"], held_out)


def encode_fitted(
    fingerprint: str, calibration: Any, profile: dict[str, Floats], samples: Samples, report: dict[str, Any]
) -> bytes:
    """`report` is kept as one array of JSON bytes, so that predicting does not parse it."""
    layout, arrays = pack(calibration)
    header = {"fingerprint": fingerprint, "layout": layout, "n_samples": report["n_samples"], **_names(samples)}
    return encode_record(
        header,
        {_CALIBRATION + name: array for name, array in arrays.items()}
        | {_PROFILE + name: array for name, array in profile.items()}
        | {"report": np.frombuffer(orjson.dumps(report), np.uint8)},
    )


def decode_fitted(blob: bytes, digest: str) -> Fitted:
    header, arrays = decode_record(blob)
    profile = _under(_PROFILE, arrays)
    with _readable():
        calibration = unpack(header["layout"], _under(_CALIBRATION, arrays))
        return Fitted(
            fingerprint=header["fingerprint"],
            calibration=calibration,
            profile=profile,
            input_names=header["input_names"],
            output_names=header["output_names"],
            baseline=Baseline(digest, profile["mean"], profile["spread"], profile["scale"], header["n_samples"]),
            digest=digest,
            size=len(blob) + calibration.derived_bytes() + _OVERHEAD_BYTES,
        )


def decode_report(blob: bytes) -> dict[str, Any]:
    """`method`, `n_samples`, `diagnostics` and `warnings` as answered, and `requested`: the method and options."""
    with _readable():
        report: dict[str, Any] = orjson.loads(decode_record(blob)[1]["report"].tobytes())
    return report


def _names(samples: Samples) -> dict[str, Any]:
    return {"input_names": samples.input_names, "output_names": samples.output_names}


def _under(prefix: str, arrays: dict[str, Floats]) -> dict[str, Floats]:
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


@contextmanager
def _readable() -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, ValueError) as error:
        raise UnreadableRecordError(
            f"the stored calibration is not one that this release knows ({error}): upgrade Calibrant, "
            "roll the domain back or calibrate it again"
        ) from None

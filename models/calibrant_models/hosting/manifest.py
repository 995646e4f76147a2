"""The file that says what a model folder holds."""

import hashlib
import json
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, PositiveInt, StringConstraints, ValidationError

from calibrant_models.errors import InvalidInputError

MANIFEST = "manifest.json"
FORMAT = 1

Role = Literal[
    "model.onnx",
    "model.pt2",
    "encoder.onnx",
    "decoder.onnx",
    "weights.safetensors",
    "encoder.safetensors",
    "decoder.safetensors",
    "adapter.safetensors",
    "source.safetensors",
]
# The least and the most rows that a model takes in one call, with None for no limit.
Batch = tuple[PositiveInt, PositiveInt | None]
Checksum = Annotated[str, StringConstraints(pattern="^[0-9a-f]{64}$")]


class _Versioned(BaseModel):
    format: PositiveInt


class Manifest(BaseModel):
    """Shapes are those of one row. An encoder's inputs are states, and its outputs are latents.

    `batch` is that of the ONNX copy, and `files` holds each file's SHA-256.
    """

    model_config = ConfigDict(frozen=True)

    format: int = FORMAT
    kind: Literal["surrogate", "encoder"]
    origin: Literal["trained", "onnx", "pt2"]
    fingerprint: str = ""
    input_shape: tuple[PositiveInt, ...]
    output_shape: tuple[PositiveInt, ...]
    input_names: tuple[str, ...] | None = None
    output_names: tuple[str, ...] | None = None
    output_space: Literal["physical", "whitened"] = "physical"
    batch: Batch = (1, None)
    files: dict[Role, Checksum] = {}

    def sealed(self) -> Self:
        """A copy with its fingerprint: a hash of everything that decides the answers, but not of derived exports."""
        files = {role: sha for role, sha in self.files.items() if self.origin == "onnx" or not role.endswith(".onnx")}
        columns = [self.input_shape, self.output_shape, self.input_names, self.output_names]
        identity = json.dumps([self.kind, self.output_space, columns, files], sort_keys=True)
        return self.model_copy(update={"fingerprint": checksum(identity.encode())[:32]})

    def file_name(self, role: Role) -> str:
        """A name that includes the checksum, so that a new model's files can arrive beside the old one's."""
        return role.replace(".", f"-{self.files[role][:12]}.")


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def damaged(folder: Path, cause: str) -> InvalidInputError:
    return InvalidInputError(
        "damaged_model", f"model {folder.name!r} is damaged: {cause}. Restore its folder, or train or add it again"
    )


def read_manifest(folder: Path) -> Manifest:
    """Raises InvalidInputError if the manifest is missing, damaged or from a later release."""
    try:
        text = (folder / MANIFEST).read_bytes()
        if (version := _Versioned.model_validate_json(text).format) > FORMAT:
            raise InvalidInputError(
                "newer_model",
                f"model {folder.name!r} has format {version}, and this release reads up to {FORMAT}: upgrade Calibrant",
            )
        manifest = Manifest.model_validate_json(text)
    except OSError as error:
        raise damaged(folder, f"{MANIFEST} cannot be read ({error.strerror})") from error
    except ValidationError as error:
        first = error.errors()[0]
        raise damaged(folder, ": ".join([MANIFEST, *map(str, first["loc"]), first["msg"]])) from error
    if manifest.sealed().fingerprint != manifest.fingerprint:
        raise damaged(folder, f"{MANIFEST} was edited, and no longer matches its fingerprint")
    return manifest

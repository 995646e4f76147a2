"""Reading and writing a model folder's files."""

import json
import os
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from calibrant_models.errors import InvalidInputError
from calibrant_models.hosting.manifest import MANIFEST, Manifest, Role, checksum, damaged, read_manifest
from calibrant_models.parts import Part, pack, unpack

_LAYOUT = "layout.json"


def read_file(folder: Path, manifest: Manifest, role: Role) -> bytes:
    """The file's content, checked against the manifest."""
    if role not in manifest.files:
        raise damaged(folder, f"{MANIFEST} lists no {role}")
    name = manifest.file_name(role)
    try:
        content = (folder / name).read_bytes()
    except OSError as error:
        raise damaged(folder, f"{name} cannot be read ({error.strerror})") from error
    if checksum(content) != manifest.files[role]:
        raise damaged(folder, f"{name} does not match its checksum")
    return content


def encode_part(part: Part) -> bytes:
    """`part` as safetensors, with its layout as one more array, of JSON bytes."""
    layout, arrays = pack(part)
    return safetensors.numpy.save({**arrays, _LAYOUT: np.frombuffer(json.dumps(layout).encode(), np.uint8)})


def read_part(folder: Path, manifest: Manifest, role: Role) -> Any:
    """The part that `encode_part` wrote, on NumPy arrays."""
    arrays = safetensors.numpy.load(read_file(folder, manifest, role))
    try:
        return unpack(json.loads(arrays[_LAYOUT].tobytes()), arrays)
    except (KeyError, TypeError) as error:
        raise damaged(folder, f"this release cannot read its {role} ({error})") from error


def write_folder(folder: Path, description: Manifest, files: Mapping[Role, bytes]) -> Manifest:
    """Create or replace the model in `folder`. One rename switches readers over, so a failure changes nothing."""
    checksums = {role: checksum(content) for role, content in files.items()}
    manifest = description.model_copy(update={"files": checksums}).sealed()
    contents = {manifest.file_name(role): content for role, content in files.items()}
    contents[MANIFEST] = f"{manifest.model_dump_json(indent=2)}\n".encode()

    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=folder.parent) as scratch:
        # A temporary folder is private to its owner, and the service may run as someone else.
        staged = Path(scratch, "model")
        staged.mkdir()
        for name, content in contents.items():
            _write_durably(staged / name, content)
        if not folder.exists():
            staged.rename(folder)
            return manifest
        replaced = _file_names(folder)
        for name in contents:  # the manifest comes last
            (staged / name).replace(folder / name)
    for name in replaced - contents.keys():
        (folder / name).unlink(missing_ok=True)
    return manifest


def _write_durably(path: Path, content: bytes) -> None:
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def _file_names(folder: Path) -> set[str]:
    """The files that the folder's manifest vouches for. Anything else may be the user's, and is left alone."""
    with suppress(InvalidInputError):
        manifest = read_manifest(folder)
        return {manifest.file_name(role) for role in manifest.files}
    return set()

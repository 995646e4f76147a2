"""Model folders and the runtimes that serve them.

Writing a folder needs the slow-loading `onnx` package, so it is kept apart in `install` and `foreign`.
"""

from calibrant_models.hosting.manifest import MANIFEST, Manifest, read_manifest
from calibrant_models.hosting.models import Encoder, Surrogate, load_model
from calibrant_models.hosting.source_data import Columns

__all__ = ["MANIFEST", "Columns", "Encoder", "Manifest", "Surrogate", "load_model", "read_manifest"]

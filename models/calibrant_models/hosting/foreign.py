"""Installing a user's own `.onnx` or `.pt2` model. Both are code, so they come only from the operator's files."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import onnx
import torch

from calibrant_models.arrays import Floats
from calibrant_models.errors import InvalidInputError
from calibrant_models.hosting.adapter import Adapter, adapt, check_answer, unusable
from calibrant_models.hosting.agreement import Agreement
from calibrant_models.hosting.folder import encode_part, write_folder
from calibrant_models.hosting.graphs import adapted_graph, graph_input
from calibrant_models.hosting.install import describe, measure_source
from calibrant_models.hosting.manifest import Batch, Manifest, Role
from calibrant_models.hosting.network import Dense
from calibrant_models.hosting.probe import agree, precision_notices, probe, probe_rows
from calibrant_models.hosting.program import batch_range, load_program, program_call, program_function, program_input
from calibrant_models.hosting.runtime import CPU, RowFunction, batch_limits, graph_function, in_batches, on_arrays
from calibrant_models.hosting.source_data import Columns, check_paired
from calibrant_models.method import Notice
from calibrant_models.zca_output import ZcaOutput


@dataclass(frozen=True)
class Added:
    """`error` is the model's RMS on a sample of the source rows, in standard deviations of the outputs."""

    manifest: Manifest
    error: float
    warnings: tuple[Notice, ...]


@dataclass(frozen=True)
class _Checked:
    """A model that passed the probe: its function as the CPU will serve it, and its files."""

    function: RowFunction
    dtype: str
    batch: Batch
    files: dict[Role, bytes]
    warnings: tuple[Notice, ...] = ()


def add_model(
    folder: Path,
    file: Path,
    inputs: Columns,
    outputs: Columns,
    whitened: ZcaOutput | None = None,
    *,
    allow_poor_fit: bool = False,
) -> Added:
    """Probe the model in `file` on its source data, then create or replace the model folder `folder` with it.

    The model emits the outputs' own units, or else what the layer `whitened` turns into them.
    One that plainly does not match the data is refused, unless `allow_poor_fit`.
    """
    check_paired(inputs, outputs)
    origin = file.suffix.lower().removeprefix(".")
    if origin not in ("onnx", "pt2"):
        raise unusable(f"{file} is not an .onnx or .pt2 file: save the model with torch.export.save or as ONNX")
    unwhitening = None
    if whitened is not None:
        unwhitening = Dense(weight=whitened.colouring.double(), bias=whitened.mean.double()).to(None)
    checker = _Checker(inputs, outputs, unwhitening)
    with _blaming(file):
        model = checker.onnx_file(file) if origin == "onnx" else checker.pt2_file(file)
        source = measure_source(model.function, inputs, outputs)
        agreement = Agreement(model.function, source, inputs, outputs, whitened)
        if not allow_poor_fit:
            agreement.check()

    notices = (*model.warnings, *precision_notices(source, inputs, None if whitened else outputs, model.dtype))
    space = "whitened" if whitened else "physical"
    description = describe(inputs, outputs, origin=origin, output_space=space, batch=model.batch)
    manifest = write_folder(folder, description, {**model.files, "source.safetensors": encode_part(source)})
    return Added(manifest, agreement.error, notices)


@dataclass(frozen=True)
class _Checker:
    inputs: Columns
    outputs: Columns
    unwhitening: Dense | None

    def onnx_file(self, file: Path) -> _Checked:
        # This reads external data into the model, so the folder's copy stands alone.
        model = onnx.load(file, format="protobuf")
        declared, dtype = graph_input(model)
        declared = (None, *self.inputs.shape) if declared is None else declared
        adapter = adapt(declared, dtype, self.inputs, self.outputs, self.unwhitening)
        self._check_shape(graph_function(adapted_graph(model, adapter, flatten=False)), adapter)
        return self._graph(model, adapter)

    def pt2_file(self, file: Path) -> _Checked:
        content = file.read_bytes()
        program = load_program(content)
        example = program_input(program)
        declared = [length if isinstance(length, int) else None for length in example.shape]
        adapter = adapt(
            declared, str(example.dtype).removeprefix("torch."), self.inputs, self.outputs, self.unwhitening
        )
        least, most = batch_range(program, adapter)
        adapter = replace(adapter, least=least, most=most)
        self._check_shape(on_arrays(program_call(program, adapter, CPU), CPU), adapter)
        function = self._batched(on_arrays(program_function(program, adapter, CPU), CPU), (least, most))
        probe(function, self.inputs, self.outputs, adapter.dtype)

        files: dict[Role, bytes] = {"model.pt2": content, "adapter.safetensors": encode_part(adapter)}
        try:
            exported = torch.onnx.export(program, verbose=False)
            copy = self._graph(exported.model_proto, adapter)  # type: ignore[union-attr]
            rows = probe_rows(self.inputs)
            if agree(function(rows), copy.function(rows), adapter.dtype):
                return replace(copy, files=files | copy.files)
            cause = "its answers differ"
        except Exception as error:  # the exporter and the runtime share no base class
            cause = _first_line(error)
        notice = Notice(
            "no_onnx_copy",
            f"the model has no working ONNX copy ({cause}). It will run in torch, which is slower, "
            "and may need adding again after torch is upgraded",
        )
        return _Checked(function, adapter.dtype, (least, most), files, (notice,))

    def _graph(self, model: onnx.ModelProto, adapter: Adapter) -> _Checked:
        graph = adapted_graph(model, adapter)
        unbatched = graph_function(graph)
        batch: Batch = adapter.least, adapter.most
        probe(self._batched(unbatched, batch), self.inputs, self.outputs, adapter.dtype)
        if adapter.most is not None and self._takes_any_batch(unbatched, batch, adapter.dtype):
            batch = 1, None
        return _Checked(self._batched(unbatched, batch), adapter.dtype, batch, {"model.onnx": graph})

    def _takes_any_batch(self, function: RowFunction, declared: Batch, dtype: str) -> bool:
        """Exports often fix the batch size in name only, and run many times faster once it is freed."""
        rows = probe_rows(self.inputs)
        expected, freed = self._batched(function, declared)(rows), self._batched(function, (1, None))
        with suppress(Exception):
            probe(freed, self.inputs, self.outputs, dtype)
            return agree(expected, freed(rows), dtype)
        return False

    def _check_shape(self, call: RowFunction, adapter: Adapter) -> None:
        rows: Floats = probe_rows(self.inputs)
        count = min(max(adapter.least, 3), adapter.most or 3)
        check_answer(call(rows[[row % len(rows) for row in range(count)]]).shape, count, self.outputs)

    def _batched(self, function: RowFunction, batch: Batch) -> RowFunction:
        return in_batches(function, *batch_limits(batch, (self.inputs.width, self.outputs.width), trained=False))


@contextmanager
def _blaming(file: Path) -> Iterator[None]:
    """Report whatever a user's model raises as that model's fault, in place of torch's logs and warnings."""
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (InvalidInputError, MemoryError):
        raise
    except Exception as error:
        raise unusable(f"{file} cannot be loaded or run: {_first_line(error)}") from error
    finally:
        logging.disable(logging.NOTSET)


def _first_line(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0][:400]

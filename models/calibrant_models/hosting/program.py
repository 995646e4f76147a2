"""A user's `.pt2` file, run in torch. Loading one runs code from it."""

import io
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram

from calibrant_models.hosting.adapter import Adapter, check_one_tensor
from calibrant_models.hosting.manifest import Batch
from calibrant_models.hosting.runtime import RowFunction


def load_program(content: bytes) -> ExportedProgram:
    return torch.export.load(io.BytesIO(content))


def program_input(program: ExportedProgram) -> Tensor:
    """A stand-in for the program's input, whose shape has a symbol for each axis of any length."""
    names = program.graph_signature.user_inputs
    check_one_tensor(names, program.graph_signature.user_outputs)
    example: Tensor = next(node.meta["val"] for node in program.graph.nodes if node.name == names[0])
    return example


def batch_range(program: ExportedProgram, adapter: Adapter) -> Batch:
    """The least and most rows that the program accepts, which an exported `Dim` may bound."""
    if adapter.most is not None:
        return adapter.least, adapter.most
    batch: Any = program_input(program).shape[0]
    bounds = program.range_constraints[batch.node.expr]
    # Export records a least size of 2 where any size works.
    return int(bounds.lower) if bounds.lower > 2 else 1, int(bounds.upper) if bounds.upper < 2**31 else None


def program_call(program: ExportedProgram, adapter: Adapter, device: torch.device) -> RowFunction:
    """The program on flat float64 rows on `device`, with its answer as it comes."""
    if device.type == "cuda":
        from torch.export.passes import move_to_device_pass

        # cuDNN would otherwise round convolutions to 10 bits, and disagree with the CPU.
        torch.backends.cudnn.allow_tf32 = False
        program = move_to_device_pass(program, device)
    module, dtype = program.module(), getattr(torch, adapter.dtype)

    @torch.no_grad()
    def call(rows: Tensor) -> Tensor:
        # A copy, since the model may change its argument in place.
        answer = module(rows.to(dtype, copy=True).reshape(adapter.shape))
        while not isinstance(answer, Tensor):
            (answer,) = answer.values() if isinstance(answer, dict) else answer
        return answer

    return call


def program_function(program: ExportedProgram, adapter: Adapter, device: torch.device) -> RowFunction:
    """The program as a function from flat float64 rows on `device` to flat float64 rows in the user's units."""
    call, unwhitening = program_call(program, adapter, device), adapter.to(device).unwhitening

    def run(rows: Tensor) -> Tensor:
        outputs: Tensor = call(rows).reshape(len(rows), adapter.width).to(torch.float64, copy=True)
        return outputs if unwhitening is None else unwhitening(outputs)

    return run

"""The MLP that learns what a skip leaves, and its descent."""

import copy
import math
from collections.abc import Callable, Iterator
from itertools import pairwise

import torch
from torch import Tensor, nn

from calibrant_models.hosting.network import Dense
from calibrant_models.method import Notice
from calibrant_models.training.options import TrainingOptions
from calibrant_models.training.spaces import Split, row_error
from calibrant_models.whitening import AnchoredWhitening, auxiliary_loss, fold

BATCH_ROWS = 256
_LEARNING_RATE = 0.01
_CHECKS = 25


class Mlp(nn.Module):
    """SiLU layers with a readout that starts at zero. `bypass` adds a linear term, so they need not learn one."""

    def __init__(self, inputs: int, outputs: int, options: TrainingOptions, bypass: bool, dropout: float) -> None:
        super().__init__()
        self.layers = nn.Sequential()
        for before, after in pairwise((inputs, *options.hidden)):
            # Biases spread the first layer's bends over the inputs' range.
            self.layers.append(_linear(before, after, before**-0.5, 0.0 if self.layers else 0.5))
            if options.whiten_layers:
                self.layers.append(AnchoredWhitening(after, min_fidelity=options.min_fidelity))
            self.layers.extend([nn.SiLU(), nn.Dropout(dropout)])
        self.layers.append(_linear(options.hidden[-1], outputs, 0.0, 0.0))
        self.bypass = nn.Parameter(torch.zeros(inputs, outputs)) if bypass else None

    def forward(self, rows: Tensor) -> Tensor:
        outputs: Tensor = self.layers(rows)
        return outputs if self.bypass is None else torch.addmm(outputs, rows, self.bypass)

    def dense_layers(self) -> list[Dense]:
        """The layers in float64, readout last, with any whitening folded in."""
        layers = [layer for layer in fold(self.layers).modules() if isinstance(layer, nn.Linear)]
        return [Dense(weight=layer.weight.detach().double().T, bias=layer.bias.detach().double()) for layer in layers]

    def missed_floors(self) -> Iterator[Notice]:
        reports = [layer.report() for layer in self.layers if isinstance(layer, AnchoredWhitening)]
        for number, report in enumerate(reports, 1):
            if not report.holds:
                yield Notice(
                    "infeasible_fidelity",
                    f"hidden layer {number} cannot meet the fidelity floor, and has {report.min_fidelity:.4f} instead",
                )


def descend(mlp: Mlp, data: Split, steps: int, decay: float, advance: Callable[[int], None]) -> float:
    """Run AdamW, and leave `mlp` at its best held-out checkpoint. Returns the share of the run that came before it.

    The loss is the logarithm of the mean square, whose gradient keeps its size as the error falls by orders.
    """
    matrices, vectors = ([part for part in mlp.parameters() if (part.ndim == 2) == wanted] for wanted in (True, False))
    groups = [{"params": matrices, "weight_decay": decay}, {"params": vectors, "weight_decay": 0.0}]
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.99), fused=True)
    # Adam moves every weight by about the learning rate, so a wide layer's output needs a smaller one.
    rate = _LEARNING_RATE * min(1.0, (256 / max(matrix.shape[-1] for matrix in matrices)) ** 0.5)

    best, best_step, best_state = _held_out_error(mlp, data), 0, copy.deepcopy(mlp.state_dict())
    for span in torch.arange(steps).chunk(_CHECKS):
        mlp.train()
        batches = _batches(len(data.inputs), len(span)).to(data.inputs.device)
        for step, batch in zip(span.tolist(), batches, strict=True):
            for group in optimizer.param_groups:
                group["lr"] = rate * min((step + 1) / 50, 1) * (1 - step / steps)
            error = nn.functional.mse_loss(mlp(data.inputs[batch]), data.targets[batch])
            (torch.log(error + 1e-12) + auxiliary_loss(mlp)).backward()  # type: ignore[no-untyped-call]
            optimizer.step()
            optimizer.zero_grad()
        advance(len(span))
        if (held_out := _held_out_error(mlp, data)) < best:
            best, best_step, best_state = held_out, step + 1, copy.deepcopy(mlp.state_dict())
    mlp.load_state_dict(best_state)
    mlp.eval()
    return best_step / steps


def _linear(inputs: int, outputs: int, weight_std: float, bias_std: float) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.normal_(layer.weight, std=weight_std)
    nn.init.normal_(layer.bias, std=bias_std)
    return layer


def _batches(rows: int, count: int) -> Tensor:
    """Row indices (count, batch), going through the rows in shuffled passes."""
    size = min(rows, BATCH_ROWS)
    passes = [torch.randperm(rows) for _ in range(math.ceil(count * size / rows))]
    return torch.cat(passes)[: count * size].reshape(count, size)


@torch.no_grad()
def _held_out_error(mlp: Mlp, data: Split) -> float:
    return float(row_error(mlp.eval()(data.held_inputs) - data.held_targets))

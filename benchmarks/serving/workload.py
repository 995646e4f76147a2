"""The model's files, the domains, the requests, and the answers that every server must give."""

import logging
import warnings
from dataclasses import dataclass

import numpy as np
import torch

from benchmarks.serving.network import WIDTH, build_network

DOMAINS, SAMPLES = 64, 1024
# The plain formula, which `_zca` repeats. No option changes what serving costs.
ZCA_OPTIONS = {"shrinkage": 0.0, "epsilon": 0.0, "standardize": False}


@dataclass(frozen=True)
class Case:
    """`batches` are the batch sizes that peers try."""

    title: str
    rows: int
    connections: int
    batches: tuple
    binary: bool = False


CASES = {
    "single": Case("1 row, 1 connection", 1, 1, (1,)),
    "concurrent": Case("1 row, 32 connections", 1, 32, (16, 32)),
    "json": Case("256 rows as JSON, 4 connections", 256, 4, (1,)),
    "binary": Case("256 rows as binary, 4 connections", 256, 4, (1, 4), binary=True),
}


class Workload:
    """Writes network.pt2, network.onnx, the source data and the peers' affine maps into `folder`."""

    def __init__(self, folder):
        self.folder, self.network = folder, build_network()
        rng = np.random.default_rng(0)
        inputs = rng.normal(size=(SAMPLES, WIDTH)).astype(np.float32)
        outputs = self._forward(inputs)
        mixings = np.eye(WIDTH) + 0.3 * rng.normal(size=(DOMAINS, WIDTH, WIDTH)) / np.sqrt(WIDTH)
        self.targets = outputs @ mixings + rng.normal(size=(DOMAINS, 1, WIDTH))
        self.maps = np.stack([_zca(outputs, target) for target in self.targets])
        self.queries = rng.normal(size=(DOMAINS, max(case.rows for case in CASES.values()), WIDTH)).astype(np.float32)
        for name, array in {"inputs": inputs, "outputs": outputs, "maps": self.maps.astype(np.float32)}.items():
            np.save(folder / f"{name}.npy", array)
        self._export(torch.from_numpy(inputs[:2]))

    def expected(self, domain, rows):
        return self._forward(rows) @ self.maps[domain, :-1] + self.maps[domain, -1]

    def _forward(self, rows):
        return self.network(torch.from_numpy(rows)).double().numpy()

    def _export(self, example):
        program = torch.export.export(self.network, (example,), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
        torch.export.save(program, self.folder / "network.pt2")
        logging.getLogger("torch.onnx").setLevel(logging.ERROR)
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(program, f=self.folder / "network.onnx", external_data=False, verbose=False)


def _zca(source, target):
    """The matrix C_s^(-1/2) C_t^(1/2), with the offset as one more row."""

    def power(rows, exponent):
        values, vectors = np.linalg.eigh(np.cov(rows.T))
        return vectors * values**exponent @ vectors.T

    matrix = power(source, -0.5) @ power(target, 0.5)
    return np.vstack([matrix, target.mean(0) - source.mean(0) @ matrix])

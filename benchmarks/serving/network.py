"""The served network, and the two runtimes that peers run it on. Peers import this in their own environment."""

import numpy as np

WIDTH, HIDDEN = 60, 256


def build_network():
    """MLP 60-256-256-256-60, with the same weights in every process."""
    import torch
    from torch import nn

    torch.manual_seed(0)
    layers = []
    for width in (WIDTH, HIDDEN, HIDDEN):
        layers += [nn.Linear(width, HIDDEN), nn.SiLU()]
        nn.init.kaiming_normal_(layers[-2].weight)
    return nn.Sequential(*layers, nn.Linear(HIDDEN, WIDTH)).eval().requires_grad_(False)


def on_torch(folder):
    import torch

    torch.set_num_threads(1)
    network = build_network()

    def forward(rows):
        with torch.inference_mode():
            return network(torch.from_numpy(rows)).numpy()

    return forward


def on_onnx_runtime(folder):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(folder / "network.onnx", options, providers=["CPUExecutionProvider"])
    name = session.get_inputs()[0].name
    return lambda rows: session.run(None, {name: rows})[0]


RUNTIMES = {"torch": on_torch, "ONNX Runtime": on_onnx_runtime}


class PeerModel:
    """One forward pass for a batch of requests, then each one's affine map, all in float32 and with no checks."""

    def __init__(self, folder, runtime):
        self.forward = RUNTIMES[runtime](folder)
        self.maps = [(affine[:-1], affine[-1]) for affine in np.load(folder / "maps.npy")]

    def __call__(self, domains, tables):
        predictions = self.forward(tables[0] if len(tables) == 1 else np.concatenate(tables))
        answers, stop = [], 0
        for domain, table in zip(domains, tables, strict=True):
            start, stop = stop, stop + len(table)
            matrix, offset = self.maps[domain]
            answers.append(predictions[start:stop] @ matrix + offset)
        return answers

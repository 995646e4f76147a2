"""MLServer on eager torch, set up for speed. It runs in the peers' environment.

- The model runs in the serving process, since a pool of workers adds a round trip through a queue.
- One model for each batch size, so that each case can use whichever suits it. Batches wait 1 ms.
- Access logs, metrics and gzip are off. orjson, uvloop and httptools are installed, and it uses them.
- Tensors are read straight from the request, without its codecs.
- The domain is a tensor, because batching merges the requests' parameters.

Its HTTP front takes no binary tensors.
"""

import asyncio
import os
from pathlib import Path

import numpy as np
import uvloop
from mlserver import MLModel, MLServer, ModelSettings, Settings
from mlserver.types import InferenceResponse, ResponseOutput

from benchmarks.serving.network import WIDTH, PeerModel


class Inference(MLModel):
    async def load(self):
        self.model = PeerModel(Path(os.environ["PEER_FOLDER"]), os.environ["PEER_RUNTIME"])
        return True

    async def predict(self, payload):
        rows, domains = (tensor.data.root for tensor in payload.inputs)
        # Every request of a case has the same number of rows.
        tables = np.array(rows, np.float32).reshape(len(domains), -1, WIDTH)
        outputs = np.concatenate(self.model(domains, tables))
        tensor = ResponseOutput(name="outputs", shape=outputs.shape, datatype="FP32", data=outputs.ravel().tolist())
        return InferenceResponse(model_name=self.name, outputs=[tensor])


async def main():
    settings = Settings(
        host="127.0.0.1",
        http_port=int(os.environ["PEER_PORT"]),
        grpc_port=0,
        debug=False,
        parallel_workers=0,
        metrics_endpoint=None,
        gzip_enabled=False,
        metrics_dir=f"{os.environ['PEER_FOLDER']}/metrics",
        environments_dir=f"{os.environ['PEER_FOLDER']}/environments",
    )
    models = [
        ModelSettings(name=f"batch{size}", implementation=Inference, max_batch_size=size, max_batch_time=0.001)
        for size in map(int, os.environ["PEER_BATCHES"].split())
    ]
    await MLServer(settings).start(models)


if __name__ == "__main__":
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        runner.run(main())

"""mosec, set up for speed. It runs in the peers' environment.

- One route for each batch size, so that each case can use whichever suits it. Idle routes only wait on a socket.
- Batches wait 1 ms, the least that mosec takes. Its default is 10 ms.
- orjson in place of the standard library's JSON, writing float32 arrays directly.
- Binary bodies are a byte for the domain and then bare float32, with no header to parse.
- One worker on one thread, as Calibrant has. Limiting the threads of its Rust front made no difference.
- No key, no store, no validation and no logging of requests.
"""

import os
from pathlib import Path

import numpy as np
import orjson
from mosec import Server, Worker

from benchmarks.serving.network import WIDTH, PeerModel


class Inference(Worker):
    def __init__(self):
        super().__init__()
        self.model = PeerModel(Path(os.environ["PEER_FOLDER"]), os.environ["PEER_RUNTIME"])

    def deserialize(self, data):
        if data.startswith(b"{"):
            fields = orjson.loads(data)
            return fields["domain"], np.array(fields["inputs"], np.float32), False
        return data[0], np.frombuffer(bytearray(memoryview(data)[1:]), np.float32).reshape(-1, WIDTH), True

    def forward(self, data):
        batched = self.max_batch_size > 1
        domains, tables, binary = zip(*(data if batched else [data]), strict=True)
        answers = list(zip(self.model(domains, tables), binary, strict=True))
        return answers if batched else answers[0]

    def serialize(self, data):
        outputs, binary = data
        return outputs.tobytes() if binary else orjson.dumps({"outputs": outputs}, option=orjson.OPT_SERIALIZE_NUMPY)


if __name__ == "__main__":
    server = Server()
    for size in map(int, os.environ["PEER_BATCHES"].split()):
        server.append_worker(Inference, max_batch_size=size, max_wait_time=1, route=f"/batch{size}")
    server.run()

import re
from pathlib import Path

import numpy as np

from calibrant import Client
from calibrant_models.surrogate import METHODS
from support.models import write_surrogate


def test_the_architecture_pages_method_is_fitted_stored_and_served(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "architecture.md").read_text()
    (example,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    toy = write_surrogate(tmp_path / "models" / "toy")
    exec(example, {"__name__": __name__})
    try:
        with Client.in_process(models=tmp_path / "models", store=f"sqlite:///{tmp_path}/store.db") as client:
            assert client.calibrate("toy", "a", inputs=toy.inputs, outputs=toy.outputs + 3, method="shift").diagnostics
            answer = client.predict("toy", "a", toy.inputs[:1], interval=0.9)
    finally:
        del METHODS["shift"]
    np.testing.assert_allclose(answer.outputs, toy.outputs[:1] + 3, atol=1e-4)
    assert np.all(answer.lower < answer.upper)

"""Each example runs as it stands, and its calibration does what it says."""

import runpy
from pathlib import Path

import pytest

pytestmark = pytest.mark.filterwarnings("ignore::calibrant.CalibrantWarning")

EXAMPLES = sorted((Path(__file__).parents[2] / "examples").glob("*.py"))


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_cuts_the_error_and_leaves_no_files(example, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    score = runpy.run_path(str(example), run_name="__main__")["score"]
    assert score.error < score.source_error / 5
    assert f"{score.error:.3g}" in capsys.readouterr().out
    assert not list(tmp_path.iterdir())

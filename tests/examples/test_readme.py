"""The README's commands for a user's own model, and the manual's links. tests/demo runs those that need the demo."""

import io
import re

import numpy as np
import onnx
import onnx.parser
import pandas as pd
import pytest

from support.readme import README, run_blocks

PAGES = [README, *sorted(README.with_name("docs").glob("*.md"))]
SQUARES = '<ir_version: 8, opset_import: ["": 17]> graph (float[n, 2] x) => (float[n, 2] y) { y = Mul(x, x) }'


def test_the_commands_for_your_own_model(tmp_path):
    onnx.save(onnx.parser.parse_model(SQUARES), tmp_path / "model.onnx")
    rng = np.random.default_rng(0)
    source, solved, queries = (pd.DataFrame(rng.uniform(1, 2, (rows, 2)), columns=["a", "b"]) for rows in (99, 32, 5))
    files = {
        "x": source,
        "y": (source**2).add_suffix(" squared"),
        "new_x": solved,
        "new_y": (1.5 * solved**2 + 2).add_suffix(" squared"),
        "queries": queries[["b", "a"]],
    }
    for name, frame in files.items():
        frame.to_csv(tmp_path / f"{name}.csv")

    *_, predicted = run_blocks(tmp_path, "--model grid", "calibrant add")
    expected = (1.5 * queries**2 + 2).add_suffix(" squared")
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(predicted)), expected, atol=0.02)


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_lead_somewhere(page):
    broken = []
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{path}#{anchor}".rstrip("#"))
    assert broken == []

"""The commands against the real service."""

import csv
import io
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest

from calibrant import Client
from calibrant.cli import main
from calibrant.errors import UnavailableError
from support.models import write_encoder, write_surrogate
from support.service import serve, wait_for

pytestmark = pytest.mark.filterwarnings("ignore::calibrant.CalibrantWarning")

X, Y = ["x0", "x1", "x2", "x3"], ["y0", "y1", "y2"]
WAVE = np.column_stack([np.sin(np.arange(220) / 3), np.cos(np.arange(220) / 3)])
PREDICT = "predict --model toy --domain shifted --inputs"


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return tmp_path_factory.mktemp("commands") / "models"


@pytest.fixture(scope="module")
def toy(models):
    return write_surrogate(models / "toy")


@pytest.fixture(scope="module")
def service(models, toy):
    with serve(models.parent, max_body_bytes=100_000) as service:
        yield service


@pytest.fixture(scope="module")
def client(service, toy):
    with Client(service.url) as client:
        client.calibrate("toy", "shifted", inputs=toy.draw(48), outputs=toy(toy.draw(48)) + 3)
        yield client


@pytest.fixture
def run(service, client, tmp_path, monkeypatch, capsys):
    """Run a command in an empty folder, and return what it printed. `more` are words that may hold spaces."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CALIBRANT_URL", service.url)

    def run(command, *more, status=0):
        found = main([*command.split(), *more])
        printed = capsys.readouterr()
        assert found == status, printed.err
        return printed

    return run


def save(path, values, names, **options):
    pd.DataFrame(values, columns=names).to_csv(path, **{"index": False, **options})


def parse(text):
    return pd.read_csv(io.StringIO(text))


def test_calibrate_predict_and_evaluate(run, toy):
    x, new = toy.draw(40), toy.draw(6, seed=1)
    save("x.csv", x[:, ::-1], ["X3", "X2", "X1", "X0"], index=True, sep=";", decimal=",")
    pl.DataFrame(toy(x) + 2, Y).write_parquet("y.parquet")
    np.save("new.npy", new)
    assert run("calibrate --model toy --domain d --inputs x.csv --outputs y.parquet").out.split("\n")[2].split()[
        :2
    ] == ["d", "1"]
    found = parse(run("predict --model toy --domain d --inputs new.npy --interval 0.8").out)
    assert list(found) == [name + suffix for suffix in ("", "_lower", "_upper") for name in Y]
    np.testing.assert_allclose(found[Y], toy(new) + 2, atol=1e-2)
    score = "evaluate --model toy --domain d --inputs x.csv --outputs y.parquet"
    np.testing.assert_allclose(json.loads(run(score, "--json").out)["source_rmse_by_output"], 2, atol=1e-4)
    assert [line.split()[::2] for line in run(score).out.splitlines()[-3:]] == [[name, "2"] for name in Y]
    options = "--method zca --option epsilon=0.5 --option shrink_to=identity --expected-version 1 --json"
    assert json.loads(run(f"calibrate --model toy --domain d --outputs y.parquet {options}").out)["method"] == "zca"
    assert json.loads(run("domains --model toy --domain d --json").out)["options"]["epsilon"] == 0.5


@pytest.mark.parametrize(
    ("name", "load"),
    [
        ("y.csv", lambda path: pl.read_csv(path).to_numpy()),
        ("y.parquet", lambda path: pl.read_parquet(path).to_numpy()),
        ("y.npy", np.load),
        ("y.npz", lambda path: np.load(path)["outputs"]),
        ("y.json", lambda path: json.loads(path.read_text())["outputs"]),
    ],
)
def test_every_output_format_holds_the_exact_numbers(run, client, toy, tmp_path, name, load):
    np.save("x.npy", toy.draw(5))
    assert run(f"{PREDICT} x.npy --out {name}").out == ""
    np.testing.assert_array_equal(load(tmp_path / name), client.predict("toy", "shifted", toy.draw(5)).outputs)


def test_a_file_past_the_body_limit_goes_in_chunks_and_warnings_count_in_the_file(run, client, toy):
    rows = toy.draw(8000) / 10
    rows[[3, 7000]] = 60
    save("x.csv", rows, X)
    printed = run(f"{PREDICT} x.csv")
    np.testing.assert_allclose(parse(printed.out)[-5:], client.predict("toy", "shifted", rows[-5:]).outputs, rtol=1e-12)
    assert printed.out.count("\n") == 8001
    assert printed.err.endswith("(x.csv: line 5, line 7002)\n")
    (warning,) = json.loads(run(f"{PREDICT} x.csv --json").out)["warnings"]
    assert (warning["rows"], warning["n_rows"]) == ([3, 7000], 2)


@pytest.fixture
def after_first_chunk(monkeypatch):
    def arrange(event):
        predict, pending = Client.predict, [event]

        def interrupted(*arguments, **keywords):
            prediction = predict(*arguments, **keywords)
            while pending:
                pending.pop()()
            return prediction

        monkeypatch.setattr(Client, "predict", interrupted)

    return arrange


def test_one_version_answers_every_chunk(run, client, toy, after_first_chunk):
    x = toy.draw(30)
    np.save("x.npy", x)
    client.calibrate("toy", "moving", inputs=x, outputs=toy(x) + 1)
    after_first_chunk(lambda: client.calibrate("toy", "moving", inputs=x, outputs=toy(x) + 9))
    found = parse(run("predict --model toy --domain moving --inputs x.npy --chunk-rows 7").out)
    np.testing.assert_allclose(found, toy(x) + 1, atol=1e-2)


def test_a_failure_leaves_the_old_output(run, toy, tmp_path, monkeypatch):
    rows = toy.draw(30)
    np.save("x.npy", rows)
    rows[25] = 1e300
    np.save("bad.npy", rows)
    (tmp_path / "y.npy").write_text("old")
    assert "counting rows from bad.npy, row 21" in run(f"{PREDICT} bad.npy --chunk-rows 10 --out y.npy", status=1).err

    def fill_disk(file, _):
        file.write(b"half")
        raise OSError("No space left on device")

    monkeypatch.setattr(np, "save", fill_disk)
    assert "No space" in run(f"{PREDICT} x.npy --out y.npy", status=1).err
    assert (tmp_path / "y.npy").read_text() == "old"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bad.npy", "x.npy", "y.npy"]


def test_many_domains_from_one_table(run, client, toy):
    x, sites = toy.draw(61), ["007", "north"] * 30 + ["lonely"]
    y = toy(x) + np.resize([1, 5], 61)[:, None]
    pd.DataFrame(np.hstack([y, x]), columns=Y + X).assign(site=sites).to_csv("all.csv")
    printed = run("calibrate --model toy --table all.csv --domain-column site", status=1)
    assert "error: lonely:" in printed.err
    assert printed.err.endswith("1 of 3 domains failed\n")
    for domain, shift in (("007", 1), ("north", 5)):
        np.testing.assert_allclose(client.predict("toy", domain, x).outputs, toy(x) + shift, atol=1e-2)


def test_forecasts(run):
    frame = pd.DataFrame(WAVE, pd.date_range("2024-01-01", periods=220, name="when"), ["a", "b"])
    frame[:200].to_csv("past.csv")
    frame[:210][["b", "a"]].to_csv("recent.csv")
    frame[200:].to_csv("next.csv")
    assert "not data: column 'when' (time)" in run("calibrate --domain wave --trajectory past.csv").err
    pd.testing.assert_frame_equal(
        parse(run("predict --domain wave --steps 10 --history recent.csv").out),
        frame[210:].reset_index(drop=True),
        atol=0.05,
    )
    run("predict --domain wave --steps 10 --paths 3 --interval 0.9 --out paths.npz")
    assert np.load("paths.npz")["paths"].shape == (3, 10, 2)
    assert json.loads(run("evaluate --domain wave --trajectory next.csv --json").out)["error"] < 0.1
    np.save("several.npy", WAVE[:200].reshape(2, 100, 2))
    assert json.loads(run("calibrate --domain runs --trajectory several.npy --json").out)["n_samples"] == 200


def test_a_file_with_another_time_step_is_refused(run):
    log = pd.DataFrame(WAVE, pd.date_range("2025-03-01", periods=220, freq="15min", name="when"), ["a", "b"])
    log.to_csv("log.csv")
    log[::4].to_csv("hourly.csv")
    run("calibrate --domain pump --trajectory log.csv")
    for command in ("predict --steps 1 --history", "calibrate --append --trajectory", "evaluate --trajectory"):
        assert "1 h in these rows, but 15 min in" in run(f"{command} hourly.csv --domain pump", status=1).err
    several = run("calibrate --domain pump --trajectory log.csv hourly.csv", status=1)
    assert "1 h in hourly.csv, but 15 min in log.csv" in several.err
    run("predict --domain pump --steps 1 --history hourly.csv --ignore when")

    pd.concat([log.assign(site="quick"), log[::4].assign(site="slow")]).to_csv("sites.csv")
    run("calibrate --trajectory sites.csv --domain-column site")
    run("predict --domain slow --steps 1 --history hourly.csv")
    assert "but 15 min in" in run("predict --domain quick --steps 1 --history hourly.csv", status=1).err


def test_a_forecast_with_external_inputs(run):
    push, level = np.random.default_rng(0).normal(size=210), np.zeros(210)
    for step in range(1, 210):
        level[step] = 0.8 * level[step - 1] + push[step]
    save("level.csv", level[:200], ["level"])
    save("push.csv", push[:200], ["push"])
    save("plan.csv", push[200:], ["push"], index=True)
    run("calibrate --domain tank --trajectory level.csv --inputs push.csv")
    found = parse(run("predict --domain tank --steps 10 --inputs plan.csv").out)
    np.testing.assert_allclose(found["level"], level[200:], atol=0.05)


def test_an_encoder_matches_its_channels_by_name(run, models):
    write_encoder(models / "codec", channels=2, latents=4, names=["a", "b"])
    save("past.csv", np.column_stack([WAVE[:200, ::-1], np.ones(200)]), ["B", "A", "other"])
    run("calibrate --model codec --domain wave --trajectory past.csv")
    found = parse(run("predict --model codec --domain wave --steps 5").out)
    np.testing.assert_allclose(found[["a", "b"]], WAVE[200:205], atol=0.05)


def test_whitening_inverts_and_names_cannot_become_formulas(run, tmp_path):
    names = ["=1+1", "@x", "-y", "a;=b"]
    rows = np.random.default_rng(0).normal(size=(50, 4))
    save("rows.csv", rows, names)
    run("calibrate --model whiten --domain site --inputs rows.csv")
    run("predict --model whiten --domain site --inputs rows.csv --out white.csv")
    header = (tmp_path / "white.csv").read_text().splitlines()[0]
    assert next(csv.reader([header])) == ["'=1+1", "'@x", "'-y", "a;=b"]
    assert header.endswith('"a;=b"')
    back = parse(run("predict --model whiten --domain site --inputs white.csv --inverse").out)
    np.testing.assert_allclose(back, rows, atol=1e-8)


def test_names_reach_the_terminal_as_text(run, client):
    domain, column = "[bold red]x :fire:", "a\x1b[2Jb"
    frame = pd.DataFrame(WAVE, columns=[column, "[link=x]c"])
    client.calibrate("forecast", domain, trajectory=frame[:200])
    np.save("next.npy", WAVE[200:])
    assert domain in run("domains").out
    for command in ("evaluate --trajectory next.npy --domain", "predict --steps 1 --domain"):
        printed = run(command, domain).out
        assert "a\\x1b[2Jb" in printed
        assert "[link=x]c" in printed


def test_listing_and_changing_domains(run, client):
    for _ in range(2):
        client.calibrate("whiten", "kept", inputs=WAVE)
    client.calibrate("whiten", "later", inputs=WAVE)
    assert ["toy", "surrogate", "4", "3"] in [line.split()[:4] for line in run("models").out.splitlines()]
    assert run("models --model toy").out.split()[-7:] == ["x0", "y0", "x1", "y1", "x2", "y2", "x3"]
    assert "--after 'kept'" in run("domains --model whiten --limit 1").err
    kept = "domains --model whiten --domain kept"
    run(f"{kept} --pin 1")
    run(f"{kept} --rollback 1")
    assert "active, pinned" in run(kept).out.splitlines()[3]
    run(f"{kept} --unpin 1")
    assert not any(version["pinned"] for version in json.loads(run(f"{kept} --json").out)["versions"])
    run(f"{kept} --delete")
    assert "kept" not in [each["domain"] for each in json.loads(run("domains --model whiten --json").out)["domains"]]


def test_refit_mends_only_outdated_domains(run, client, models, after_first_chunk):
    old = write_surrogate(models / "replaced")
    x = old.draw(40)
    np.save("x.npy", x)
    client.calibrate("replaced", "before", inputs=x, outputs=old(x) + 1)

    def replace_model():
        new = write_surrogate(models / "replaced", seed=1).manifest.fingerprint
        wait_for(lambda: client.model("replaced").fingerprint == new)

    after_first_chunk(replace_model)
    assert "replaced meanwhile" in run("predict --model replaced --inputs x.npy --chunk-rows 20", status=1).err
    client.calibrate("replaced", "after", inputs=x, outputs=old(x))
    assert "refit" in run("predict --model replaced --domain before --inputs x.npy", status=1).err
    refitted = json.loads(run("refit --model replaced --json").out)["calibrations"]
    assert [(each["domain"], each["version"]) for each in refitted] == [("before", 2)]
    assert len(parse(run("predict --model replaced --domain before --inputs x.npy").out)) == 40
    assert "no domain" in run("refit --model replaced").err
    assert run("refit --model replaced --domain after").out.split("\n")[2].split()[:2] == ["after", "2"]


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("predict --model absent --inputs x.npy", "absent"),
        ("predict --model toy --domain absent --inputs x.npy", "'absent'"),
        ("predict --model toy --inputs absent.csv", "absent.csv"),
        ("predict --model toy --inputs y.npy", "3 columns of data, but the model needs 4"),
        ("predict --model toy --inputs x.npy --out x.npy", "would be overwritten"),
        ("predict --model toy --inputs x.npy --out y.xlsx", "cannot write .xlsx"),
        ("predict --model toy --steps 3", "--inputs"),
        ("predict --model toy --inputs x.npy --seed 3", "--seed"),
        ("predict --domain shifted --inputs x.npy", "--model"),
        ("evaluate --domain shifted --inputs x.npy --outputs y.npy", "--model"),
        ("evaluate --model toy --outputs y.npy", "--inputs"),
        ("calibrate --model toy --domain d --inputs x.npy", "--outputs"),
        ("calibrate --model whiten --domain d --outputs y.npy", "--inputs alone"),
        ("calibrate --model whiten --domain d --inputs x.npy --ignore wieght", "no file has a column 'wieght'"),
        ("calibrate --model toy --domain d --table x.npy", "needs column names"),
        ("calibrate --model toy --domain d --inputs x.npy --outputs y.npy", "x.npy has 5 rows, but y.npy has 4"),
        ("calibrate --domain d --outputs y.npy", "--model"),
        ("calibrate --model toy --domain-column site --outputs y.npy", "no file has a column 'site'"),
        ("domains --model toy --delete", "--domain"),
    ],
)
def test_a_failure_is_one_line(run, command, cause):
    np.save("x.npy", np.zeros((5, 4)))
    np.save("y.npy", np.zeros((4, 3)))
    printed = run(command, status=1)
    assert cause in printed.err
    assert (printed.out, printed.err.count("\n")) == ("", 1)


def test_an_outage_stops_a_batch_of_fits(run, monkeypatch):
    tried = []

    def unavailable(_, model, domain):
        tried.append(domain)
        raise UnavailableError("unreachable", "it is down")

    monkeypatch.setattr(Client, "refit", unavailable)
    printed = run("refit --model toy --domain", *map(str, range(50)), status=1)
    assert printed.err == "calibrant: 50 of 50 domains failed: it is down\n"
    assert len(tried) <= 4


def test_the_command_runs_as_a_process_without_torch(run, toy):
    save("x.csv", toy.draw(2), X)
    command = [sys.executable, "-X", "importtime", "-m", "calibrant", *PREDICT.split(), "x.csv"]
    done = subprocess.run(command, capture_output=True, check=True, text=True)
    assert done.stdout == run(f"{PREDICT} x.csv").out
    assert "torch" not in done.stderr


def test_a_model_without_names_goes_by_those_of_its_domain(run, client, models):
    bare = write_surrogate(models / "bare", outputs=1, names=False)
    x = bare.draw(40)
    save("x.csv", x, X)
    save("y.csv", bare(x) + 2, ["lift"])
    save("new.csv", x[:, ::-1], X[::-1])
    assert "go by position" in run("calibrate --model bare --domain d --inputs x.csv --outputs y.csv").err
    backwards = pd.read_csv("new.csv")
    client.calibrate("bare", "d", inputs=backwards, outputs=bare(x)[:, 0] + 2, append=True)
    client.refit("bare", "d")
    printed = run("predict --model bare --domain d --inputs new.csv")
    assert "position" not in printed.err
    for found in (parse(printed.out), client.predict("bare", "d", backwards).to_pandas()):
        np.testing.assert_allclose(found[["lift"]], bare(x) + 2, atol=1e-2)
    assert client.evaluate("bare", "d", inputs=backwards, outputs=pd.read_csv("y.csv")).error < 1e-2

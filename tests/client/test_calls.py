"""Every call against the real service: blocking, asynchronous and in process."""

import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest

import calibrant
from calibrant import AsyncClient, CalibrantWarning, Client
from calibrant.client import calls
from support.models import write_surrogate
from support.service import serve

pytestmark = pytest.mark.filterwarnings("ignore::calibrant.CalibrantWarning")

KEY = "key-for-tests"
X, Y = ["x0", "x1", "x2", "x3"], ["y0", "y1", "y2"]
WAVE = np.column_stack([np.sin(np.arange(220) / 3), np.cos(np.arange(220) / 3)])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("client")


@pytest.fixture(scope="module")
def toy(folder):
    return write_surrogate(folder / "models" / "toy")


@pytest.fixture(scope="module")
def service(folder, toy):
    with serve(folder, api_key=KEY, max_body_bytes=2**20) as service:
        yield service


@pytest.fixture(scope="module")
def client(service, toy):
    with Client(service.url, api_key=KEY) as client:
        client.calibrate("toy", "shifted", inputs=toy.draw(48), outputs=toy(toy.draw(48)) + 3)
        yield client


class Awaiting:
    """An asynchronous client behind blocking calls, so that one test drives both kinds."""

    def __init__(self, client, runner):
        self._client, self._runner = client, runner

    def __getattr__(self, name):
        return lambda *arguments, **keywords: self._runner.run(getattr(self._client, name)(*arguments, **keywords))


@pytest.fixture(params=["blocking", "async", "blocking in process", "async in process"])
def any_client(request, service, folder, tmp_path):
    kind = AsyncClient if "async" in request.param else Client
    if "process" in request.param:
        client = kind.in_process(folder / "models", f"sqlite:///{tmp_path}/store.db")
    else:
        client = kind(service.url, api_key=KEY)
    with asyncio.Runner() as runner:
        client = Awaiting(client, runner) if kind is AsyncClient else client
        yield client
        client.close()


def test_a_domain_from_calibration_to_deletion(any_client, toy, request):
    client, domain = any_client, f"süd 100% ?#&+ %2F {request.node.callspec.id}"
    x, new = toy.draw(40), toy.draw(5, seed=1)
    assert client.calibrate("toy", domain, inputs=x, outputs=toy(x) + 1, expected_version=0).version == 1
    second = client.calibrate("toy", domain, outputs=toy(x) + 5, method="zca", options={"epsilon": np.float64(0.01)})
    assert (second.domain, second.version, second.method, second.n_samples) == (domain, 2, "zca", 40)
    assert client.domain("toy", domain).options["epsilon"] == 0.01
    assert "mu_t" in client.domain("toy", domain, parameters=True).parameters
    np.testing.assert_allclose(client.predict("toy", None, new), toy(new), atol=1e-4)
    np.testing.assert_allclose(client.predict("toy", domain, new, version=1).outputs, toy(new) + 1, atol=1e-2)

    client.pin("toy", domain, 1)
    client.rollback("toy", domain, 1, expected_version=2)
    assert [(v.version, v.active, v.pinned) for v in client.versions("toy", domain)] == [
        (2, False, False),
        (1, True, True),
    ]
    client.unpin("toy", domain, 1)
    assert not client.versions("toy", domain)[-1].pinned
    score = client.evaluate("toy", domain, inputs=new, outputs=toy(new) + 1)
    np.testing.assert_allclose(score.source_rmse_by_output, 1, atol=1e-4)
    assert score.error < score.source_error / 20
    assert client.refit("toy", domain).version == 3
    assert client.charts("toy", domain)
    assert domain in [version.domain for version in client.domains("toy")]
    assert {"toy", "forecast", "whiten"} <= {model.name for model in client.models()}
    assert client.model("toy").output_names == Y
    assert client.health() == "ready"
    assert "calibrant_" in client.metrics()

    with pytest.raises(calibrant.ConflictError):
        client.calibrate("toy", domain, inputs=x, outputs=toy(x), expected_version=1)
    client.delete("toy", domain)
    with pytest.raises(calibrant.NotFoundError):
        client.predict("toy", domain, new)


def test_a_body_refused_while_it_is_being_sent_gets_the_services_error(client, service):
    async def awaited():
        async with AsyncClient(service.url, api_key=KEY) as other:
            await other.predict("toy", None, rows)

    rows = np.zeros((10**6, 4))
    for call in (lambda: client.predict("toy", None, rows), lambda: asyncio.run(awaited())):
        with pytest.raises(calibrant.errors.TooLargeError):
            call()


def test_threads_sharing_a_client_get_their_own_answers(client, toy):
    rows = toy.draw(64)
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda row: client.predict("toy", None, row).outputs[0], rows))
    np.testing.assert_allclose(found, toy(rows), atol=1e-4)


def test_binary_answers_equal_the_json_ones(client, service, toy):
    new = toy.draw(3, seed=2)
    expected = service.ok("/predict", model="toy", domain="shifted", inputs=new, interval=0.8)
    for inputs in (new, np.asfortranarray(new), new.tolist(), pl.DataFrame(new, X)):
        found = client.predict("toy", "shifted", inputs, interval=0.8)
        assert [found.outputs.tolist(), found.lower.tolist(), found.upper.tolist(), found.version] == [
            expected[field] for field in ("outputs", "lower", "upper", "version")
        ]
        assert found.outputs.flags.writeable


def test_frames_match_by_name_and_keep_their_index(client, toy):
    new = toy.draw(3, seed=3)
    expected = client.predict("toy", "shifted", new).outputs
    frame = (
        pd.DataFrame(new, pd.Index([9, 4, 7]), ["X0", "x1", "x2", "x3"]).iloc[:, ::-1].assign(note="a", spare=np.nan)
    )
    found = client.predict("toy", "shifted", frame, interval=0.8).to_pandas()
    pd.testing.assert_frame_equal(found[Y], pd.DataFrame(expected, frame.index, Y))
    assert (found["y1_lower"] <= found["y1"]).all()
    assert client.predict("toy", "shifted", frame.iloc[1]).outputs.tolist() == expected[1:2].tolist()
    polars = pl.DataFrame(new, X).with_columns(note=pl.lit("a")).select(["note", *X[::-1]])
    assert client.predict("toy", "shifted", polars).to_polars().equals(pl.DataFrame(expected, Y, orient="row"))
    with pytest.raises(calibrant.InvalidRequestError, match="no column named 'x2'"):
        client.predict("toy", "shifted", frame.drop(columns="x2"))
    with pytest.raises(calibrant.InvalidRequestError, match=r"no column named 'x2'.*numeric type: 'x2'"):
        client.predict("toy", "shifted", frame.astype({"x2": str}))
    with pytest.raises(calibrant.InvalidRequestError, match="join them into one frame"):
        client.predict("toy", "shifted", [row for _, row in frame[["x3", "x2", "x1", "X0"]].iterrows()])


def test_a_series_with_named_cases_is_a_column_of_outputs(client, folder):
    scalar = write_surrogate(folder / "models" / "scalar", outputs=1)
    x = pd.DataFrame(scalar.draw(5), list("abcde"), X)
    assert client.evaluate("scalar", inputs=x, outputs=pd.Series(scalar(x)[:, 0], x.index, name="y0")).error < 1e-3


def test_rows_in_the_domains_place_are_refused(client, toy):
    with pytest.raises(calibrant.InvalidRequestError, match="second argument is the domain's name"):
        client.predict("toy", toy.draw(2))


def test_frames_of_different_cases_are_refused(client, toy):
    x = pd.DataFrame(toy.draw(20), np.arange(20) * 2, X)
    y = pd.DataFrame(toy(x), x.index, Y)
    with pytest.raises(calibrant.InvalidRequestError, match="same cases in the same order"):
        client.calibrate("toy", "shuffled", inputs=x, outputs=y[::-1])
    x, y, serial = x.reset_index(drop=True), y.reset_index(drop=True), np.arange(20) * 1.5
    for inputs, outputs in (
        (x, y[::-1]),
        (x.sample(frac=1, random_state=0), y),
        (x.assign(Messung=serial), y.assign(Messung=serial)[::-1].reset_index(drop=True)),
    ):
        with pytest.raises(calibrant.InvalidRequestError, match="same cases in the same order"):
            client.calibrate("toy", "shuffled", inputs=inputs, outputs=outputs)
    assert client.evaluate("toy", inputs=x[10:], outputs=y[10:].reset_index(drop=True)).error < 1e-3
    with pytest.raises(calibrant.InvalidRequestError, match="both have column names"):
        client.calibrate("toy", "shuffled", inputs=x, outputs=y, reference_inputs=toy.draw(20))


def test_a_forecast_from_frames(client):
    days = pd.date_range("2020-01-01", periods=220, freq="MS", tz="Europe/Paris")
    frame = pd.DataFrame(WAVE, days, ["a", "b"])
    client.calibrate("forecast", "wave", trajectories=[frame[:100], frame[100:200][["b", "a"]]])
    forecast = client.predict("forecast", "wave", steps=10, history=frame[:210][["b", "a"]], interval=0.9, paths=4)
    np.testing.assert_allclose(forecast.to_pandas()[["a", "b"]], WAVE[210:], atol=0.05)
    batch = client.predict("forecast", "wave", steps=10, history=[frame[110:160][["b", "a"]], frame[160:210]])
    np.testing.assert_allclose(batch.outputs, [WAVE[160:170], WAVE[210:]], atol=0.05)
    assert forecast.paths.shape == (4, 10, 2)
    assert client.evaluate("forecast", "wave", trajectory=frame[200:]).error < 0.1
    for bad, cause in ((frame[::-1], "backwards"), (frame.drop(days[50]), "uneven")):
        with pytest.raises(calibrant.InvalidRequestError, match=cause):
            client.calibrate("forecast", "wave", trajectory=bad)


def test_frames_with_another_time_step_are_refused(client):
    frame = pd.DataFrame(WAVE, pd.date_range("2020-01-01", periods=220, freq="15min"), ["a", "b"])
    client.calibrate("forecast", "timed", trajectory=WAVE, time_step="15 min")
    client.predict("forecast", "timed", steps=1, history=frame)
    for fields in (
        {"history": frame[::4]},
        {"history": [frame[:55], frame[::4]]},
        {"history": frame[::4], "time_step": "15 min"},
        {"history": WAVE, "time_step": "1 h"},
    ):
        with pytest.raises(calibrant.InvalidRequestError, match=r"is 1 h in .*, but 15 min in"):
            client.predict("forecast", "timed", steps=1, **fields)


def test_whitening_leaves_out_labels_and_inverts(client):
    rows = np.random.default_rng(0).normal(size=(200, 2)) @ [[2, 1], [0, 1]]
    frame = pl.DataFrame(rows, ["a", "b"]).with_row_index("id")
    client.calibrate("whiten", "site", inputs=frame)
    white = client.predict("whiten", "site", frame).outputs
    np.testing.assert_allclose(np.cov(white.T), np.eye(2), atol=0.02)
    np.testing.assert_allclose(client.predict("whiten", "site", white, inverse=True).outputs, rows, atol=1e-8)


def test_a_warning_is_raised_at_the_callers_line(client, toy):
    rows = toy.draw(4, seed=4) * [[0.1], [0.1], [50], [0.1]]
    with pytest.warns(CalibrantWarning, match="extrapolation") as caught:
        prediction = client.predict("toy", "shifted", rows)
    assert caught[0].filename == __file__
    assert prediction.warnings[0].rows == (2,)


def test_domains_are_gathered_from_every_page(client, monkeypatch):
    names = [f"page {number}" for number in range(5)]
    for name in names:
        client.calibrate("whiten", name, inputs=WAVE)
    monkeypatch.setattr(calls, "_PAGE", 2)
    assert [each.domain for each in client.domains("whiten") if each.domain.startswith("page")] == names
    assert [each.domain for each in client.domains("whiten", after="page 0", limit=3)] == names[1:4]


@pytest.mark.parametrize(
    "inputs", [[[1, 2, 3, 4], [1]], [["a"] * 4], np.ones((1, 4), complex), np.ma.masked_equal([[1, 2, 3, 4]], 2), 5]
)
def test_what_is_not_rows_of_numbers_is_refused(client, inputs):
    with pytest.raises(calibrant.InvalidRequestError, match="inputs"):
        client.predict("toy", None, inputs)


@pytest.mark.parametrize("domain", ["", "..", "shifted/versions/1/pin"])
def test_a_name_cannot_address_another_route(client, domain):
    with pytest.raises(calibrant.InvalidRequestError, match="not a legal name"):
        client.delete("toy", domain)


def test_the_url_and_key_come_from_the_environment(service, monkeypatch):
    monkeypatch.setenv("CALIBRANT_URL", service.url.removeprefix("http://") + "/")
    monkeypatch.setenv("CALIBRANT_API_KEY", KEY)
    assert Client().model("toy").kind == "surrogate"
    with pytest.raises(calibrant.UnauthorizedError):
        Client(api_key="wrong").models()


def test_in_process_calls_work_inside_a_running_loop(folder, toy, tmp_path):
    async def notebook_cell():
        with Client.in_process(folder / "models", f"sqlite:///{tmp_path}/store.db") as client:
            return client, client.predict("toy", inputs=toy.inputs[:2]).outputs

    closed, outputs = asyncio.run(notebook_cell())
    np.testing.assert_allclose(outputs, toy.outputs[:2], atol=1e-4)
    with pytest.raises(calibrant.CalibrantError, match="closed"):
        closed.models()


def test_the_client_imports_nothing_heavy(service):
    script = f"""
import sys, calibrant
assert "numpy" not in sys.modules
calibrant.Client({service.url!r}, api_key={KEY!r}).predict("toy", None, [[1, 2, 3, 4]])
print(*{{"torch", "pandas", "polars", "aiohttp", "pydantic", "scipy"}} & set(sys.modules), end="")
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, check=True, text=True).stdout == ""

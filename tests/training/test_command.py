"""`calibrant train` on files, and its models in the real service."""

import numpy as np
import pytest

from calibrant.cli import main
from calibrant.demo import lorenz63
from calibrant_models.hosting import read_manifest
from support.service import serve

X = np.random.default_rng(0).uniform(-1, 1, (300, 3))


def response(inputs):
    return np.c_[inputs[:, 0] + 0.2 * inputs[:, 1] ** 2, 100 * inputs[:, 2] + 50 * inputs[:, 0]]


def write_csv(path, values, header):
    np.savetxt(path, values, delimiter=",", header=header, comments="")


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_csv("x.csv", X, "a,b,c")
    write_csv("y.csv", response(X), "p,q")


def train(words):
    return main(["train", *words.split(), "--models", "models", "--steps", "200", "--hidden", "16,16"])


def test_trained_models_calibrate_and_serve(tmp_path, capsys):
    states = lorenz63(900)
    write_csv("one.csv", states[:300], "x,y,z")
    write_csv("two.csv", states[300:600, ::-1], "Z,Y,X")
    assert train("plain --inputs x.csv --outputs y.csv") == 0
    assert train("white --inputs x.csv --outputs y.csv --whiten-layers --targets zca --min-fidelity 0.9") == 0
    assert capsys.readouterr().err.count("hidden layer 1 cannot meet the fidelity floor") == 1
    assert train("codec --inputs one.csv --inputs two.csv --latents 8") == 0
    manifests = [read_manifest(tmp_path / "models" / name) for name in ("plain", "codec")]
    assert [(m.input_names, m.output_names, m.output_shape) for m in manifests] == [
        (("a", "b", "c"), ("p", "q"), (2,)),
        (("x", "y", "z"), None, (8,)),
    ]

    with serve(tmp_path) as service:
        for model in ("plain", "white"):
            service.ok(
                "/calibrate", model=model, domain="d", inputs=X[:32], outputs=response(X[:32]) + np.array([1, 40])
            )
            outputs = service.ok("/predict", model=model, domain="d", inputs=X[32:])["outputs"]
            assert (abs(outputs - response(X[32:]) - [1, 40]).max(0) < 0.05 * response(X).std(0)).all()
        service.ok("/calibrate", model="codec", domain="d", trajectory=states[:890], method="dynabase")
        outputs = service.ok("/predict", model="codec", domain="d", steps=10)["outputs"]
        assert abs(outputs - states[890:]).mean() < abs(states[889] - states[890:]).mean() / 3


def test_replacing_a_model_says_what_happens_to_its_calibrations(capsys):
    for seed, warned in [(0, False), (0, False), (1, True)]:
        train(f"m --inputs x.csv --outputs y.csv --seed {seed} --skip off")
        assert ("calibrant refit" in capsys.readouterr().out) == warned


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("forecast --inputs x.csv --outputs y.csv", "built-in"),
        ("../m --inputs x.csv --outputs y.csv", "not a legal name"),
        ("m --inputs x.csv --outputs absent.csv", "absent.csv"),
        ("m --inputs x.csv --outputs short.csv", "299"),
        ("m --inputs both.csv --outputs y.csv", "holds the outputs too"),
        ("m --inputs x.csv --outputs y.csv --ignore d", "no file has a column 'd'"),
        ("m --inputs x.csv --inputs x.csv --outputs y.csv", "one --inputs"),
        ("m --inputs x.csv --outputs y.csv --targets zca --epsilon 0", "--epsilon: "),
        ("m --inputs x.csv --outputs y.csv --epsilon 0.1", "--epsilon needs"),
        ("m --inputs x.csv --outputs y.csv --targets zca --min-fidelity 0.8", "--min-fidelity needs"),
        ("m --inputs x.csv --outputs y.csv --targets anchored --min-fidelity 1", "min_fidelity"),
        ("m --inputs x.csv --outputs y.csv --device cuda:99", "cuda:99"),
    ],
)
def test_a_refusal_is_one_line_and_changes_nothing(tmp_path, capsys, words, cause):
    write_csv("short.csv", response(X)[1:], "p,q")
    write_csv("both.csv", np.c_[X, response(X)], "a,b,c,p,q")
    assert train(words) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert not list(tmp_path.glob("models/*"))

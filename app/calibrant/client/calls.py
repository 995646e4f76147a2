"""Every route as a function from its arguments to a `Call`. Both clients have each as a method."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, TypeVar, cast
from urllib.parse import quote, urlencode

import numpy as np
import orjson

from calibrant.client.data import Arrays, Data, Reading, as_rows
from calibrant.client.exchange import Call, Reply
from calibrant.client.results import Calibration, Change, Evaluation, Model, Prediction, Version, read_warnings
from calibrant.errors import InvalidRequestError
from calibrant.names import check_domain_name, check_model_name
from calibrant.tables.frames import library
from calibrant.wire.npy import decode_npy, decode_npz, encode_npy, encode_npz

T = TypeVar("T")

_NPY, _NPZ = "application/x-npy", "application/x-npz"
_PAGE = 1000


def calibrate(
    model: str,
    domain: str,
    *,
    inputs: Data | Sequence[Data] | None = None,
    outputs: Data | None = None,
    reference_inputs: Data | None = None,
    trajectory: Data | None = None,
    trajectories: Sequence[Data] | None = None,
    time_step: float | str | None = None,
    method: str | None = None,
    options: Mapping[str, Any] | None = None,
    append: bool = False,
    expected_version: int | None = None,
) -> Call[Calibration]:
    """Fit a domain and store it as its next version.

    A surrogate takes `outputs`, with their `inputs` where those are known, and "whiten" takes `inputs`.
    "forecast" or an encoder takes a `trajectory` or several `trajectories`, with external `inputs` for each if any.
    Their `time_step`, such as "15 min" or 0.01, is read from a table's time column unless it is given.
    """
    arrays = Arrays()
    reading: Reading = "rows" if outputs is None else "named"
    if trajectories is None:
        arrays.add("inputs", cast(Data, inputs), "input_names", reading)
    else:
        arrays.add_several("inputs", cast(Sequence[Data], inputs), "input_names", reading)
    arrays.add("reference_inputs", reference_inputs, "input_names", "named")
    arrays.add("outputs", outputs, "output_names", "named")
    arrays.add("trajectory", trajectory, "output_names", "series")
    arrays.add_several("trajectories", trajectories, "output_names", "series")
    arrays.check_paired("inputs", "outputs")
    arrays.check_paired("inputs", "trajectory")
    if options is not None:
        arrays.members["options"] = np.array(_dump(options).decode())
    target = _target(
        "/calibrate",
        model=model,
        domain=_text(domain),
        time_step=arrays.time_step(time_step),
        method=method,
        append=append,
        expected_version=expected_version,
    )
    return _post_arrays(target, _warned(Calibration.read), arrays, writes=True)


def predict(
    model: str,
    domain: str | None = None,
    inputs: Data | None = None,
    *,
    steps: int | None = None,
    history: Data | None = None,
    time_step: float | str | None = None,
    interval: float | None = None,
    joint: bool = False,
    paths: int | None = None,
    seed: int | None = None,
    inverse: bool = False,
    version: int | None = None,
) -> Call[Prediction]:
    """Predict `inputs`, or forecast `steps` from the calibration's end or from `history`.

    Without a domain, a surrogate answers as the source model. `interval`, such as 0.9, adds bounds for each output,
    or with `joint` for all of a row's together. `paths` draws sample forecasts. `inverse` undoes whitening.
    """
    arrays, rows = Arrays(), as_rows(inputs)
    arrays.add("inputs", rows, "input_names", "named")
    arrays.add("history", history, "output_names", "series")
    target = _target(
        "/predict",
        model=model,
        domain=_text(domain),
        version=version,
        steps=steps,
        time_step=arrays.time_step(time_step),
        interval=interval,
        joint=joint,
        paths=paths,
        seed=seed,
        inverse=inverse,
    )
    frame = library(inputs)
    if steps is None and frame is None and arrays.members.keys() == {"inputs"}:
        return Call(
            "POST", target, partial(_read_npy, interval is not None), encode_npy(arrays.members["inputs"]), _NPY
        )
    index = rows.index if frame == "pandas" and history is None else None
    return _post_arrays(target, partial(_read_npz, index), arrays)


def evaluate(
    model: str,
    domain: str | None = None,
    *,
    inputs: Data | None = None,
    outputs: Data | None = None,
    trajectory: Data | None = None,
    history: Data | None = None,
    time_step: float | str | None = None,
    interval: float | None = None,
    joint: bool = False,
    version: int | None = None,
) -> Call[Evaluation]:
    """Score a calibration on `inputs` and their true `outputs`, or a forecast on the `trajectory` that followed."""
    arrays = Arrays()
    arrays.add("inputs", inputs, "input_names", "named")
    arrays.add("outputs", outputs, "output_names", "named")
    arrays.add("trajectory", trajectory, "output_names", "series")
    arrays.add("history", history, "output_names", "series")
    arrays.check_paired("inputs", "outputs")
    arrays.check_paired("inputs", "trajectory")
    target = _target(
        "/evaluate",
        model=model,
        domain=_text(domain),
        version=version,
        time_step=arrays.time_step(time_step),
        interval=interval,
        joint=joint,
    )
    return _post_arrays(target, _warned(Evaluation.read), arrays)


def models() -> Call[list[Model]]:
    """Every model that the service hosts."""
    return Call("GET", "/models", _json(lambda answer: [Model.read(item) for item in answer["models"]]))


def model(model: str) -> Call[Model]:
    """One model, with the number of its domains."""
    return Call("GET", _path(model), _json(Model.read))


def domains(model: str, *, after: str | None = None, limit: int | None = None) -> Call[list[Version]]:
    """The active version of each of a model's domains, by name: all of them, or `limit` of those `after` a name."""
    found: list[Version] = []

    def page(cursor: str | None) -> Call[list[Version]]:
        size = _PAGE if limit is None else min(_PAGE, limit - len(found))
        return Call("GET", _target(f"{_path(model)}/domains", limit=size, cursor=cursor), _json(gather))

    def gather(answer: dict[str, Any]) -> list[Version] | Call[list[Version]]:
        found.extend(map(Version.read, answer["domains"]))
        return found if answer["next_cursor"] is None or len(found) == limit else page(answer["next_cursor"])

    return page(after)


def domain(model: str, domain: str, *, version: int | None = None, parameters: bool = False) -> Call[Calibration]:
    """A domain's active version, or another that is retained. `parameters` adds the fitted arrays."""
    target = _target(_path(model, domain), version=version, parameters=parameters)
    return Call("GET", target, _warned(Calibration.read))


def charts(model: str, domain: str) -> Call[dict[str, Any]]:
    """The data behind the charts on the service's page."""
    return Call("GET", f"{_path(model, domain)}/charts", _json(dict))


def versions(model: str, domain: str) -> Call[list[Version]]:
    """A domain's retained versions."""
    read = _json(lambda answer: [Version.read(item) for item in answer["versions"]])
    return Call("GET", f"{_path(model, domain)}/versions", read)


def rollback(model: str, domain: str, version: int, *, expected_version: int | None = None) -> Call[Change]:
    """Make a retained version the active one."""
    body = _dump({"version": version, "expected_version": expected_version})
    return Call("POST", f"{_path(model, domain)}/rollback", _json(Change.read), body, writes=True)


def refit(model: str, domain: str) -> Call[Calibration]:
    """Fit a domain again from its stored rows, for the model's present weights."""
    return Call("POST", f"{_path(model, domain)}/refit", _warned(Calibration.read), b"{}", writes=True)


def pin(model: str, domain: str, version: int) -> Call[Change]:
    """Keep a version however many follow it."""
    return Call("PUT", f"{_path(model, domain)}/versions/{version:d}/pin", _json(Change.read), writes=True)


def unpin(model: str, domain: str, version: int) -> Call[Change]:
    """Let a pinned version expire like any other."""
    return Call("DELETE", f"{_path(model, domain)}/versions/{version:d}/pin", _json(Change.read), writes=True)


def delete(model: str, domain: str) -> Call[Change]:
    """Delete a domain, with all its versions and rows."""
    return Call("DELETE", _path(model, domain), _json(Change.read), writes=True)


def health() -> Call[str]:
    """The readiness: "ready", or "degraded" while the store is down and cached domains still answer."""
    return Call("GET", "/health/ready", _json(lambda answer: str(answer["status"])))


def metrics() -> Call[str]:
    """The service's metrics, in Prometheus's text format."""
    return Call("GET", "/metrics", lambda reply: reply.body.decode())


def _post_arrays(target: str, read: Callable[[Reply], T], arrays: Arrays, *, writes: bool = False) -> Call[T]:
    return Call("POST", target, read, encode_npz(arrays.members), _NPZ, writes, arrays.unsent)


def _text(domain: T) -> T:
    """Rows are easily passed in the domain's place."""
    if domain is not None and not isinstance(domain, str):
        raise InvalidRequestError(
            "invalid_name",
            f"the second argument is the domain's name, or None for the source model, not a {type(domain).__name__}",
        )
    return domain


def _path(model: str, domain: str | None = None) -> str:
    """Names are checked here, since "", ".." or one with a slash would address another route."""
    path = f"/models/{check_model_name(model)}"
    return path if domain is None else f"{path}/domains/{quote(check_domain_name(_text(domain)), safe='')}"


@lru_cache(maxsize=1024, typed=True)
def _target(path: str, **fields: object) -> str:
    """The path, with the fields that are set as its query."""
    given = {name: "true" if value is True else value for name, value in fields.items() if value is not False}
    query = urlencode({name: value for name, value in given.items() if value is not None}, errors="surrogatepass")
    return f"{path}?{query}" if query else path


def _dump(fields: Mapping[str, Any]) -> bytes:
    try:
        return orjson.dumps(dict(fields), option=orjson.OPT_SERIALIZE_NUMPY)
    except TypeError as error:
        raise InvalidRequestError("invalid_field", f"options must be JSON values: {error}") from None


def _json(read: Callable[[Any], T]) -> Callable[[Reply], T]:
    return lambda reply: read(orjson.loads(reply.body))


def _warned(read: Callable[..., T]) -> Callable[[Reply], T]:
    return _json(lambda answer: read(answer, warnings=read_warnings(answer["warnings"])))


def _read_npy(bounded: bool, reply: Reply) -> Prediction:
    array = decode_npy(reply.body).copy()
    return _with_headers(Prediction(array[0], array[1], array[2]) if bounded else Prediction(array), reply)


def _read_npz(index: Any, reply: Reply) -> Prediction:
    members = decode_npz(reply.body, len(reply.body))
    arrays = {name: members[name].copy() for name in ("outputs", "lower", "upper", "paths") if name in members}
    names = tuple(members["output_names"]) if "output_names" in members else None
    return _with_headers(Prediction(**arrays, names=names, index=index), reply)


def _with_headers(prediction: Prediction, reply: Reply) -> Prediction:
    if version := reply.headers.get("calibrant-version"):
        prediction.version = int(version)
    if warnings := reply.headers.get("calibrant-warnings"):
        prediction.warnings = read_warnings(orjson.loads(warnings))
    return prediction

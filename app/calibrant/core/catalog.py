"""The models being served, kept in step with the models folder."""

import logging
import threading
from contextlib import suppress

from calibrant.devices import Devices
from calibrant.errors import NotFoundError, UnavailableError
from calibrant.hosted.base import Hosted
from calibrant.hosted.forecast import HostedForecaster
from calibrant.hosted.surrogate import HostedSurrogate
from calibrant.hosted.whiten import HostedWhitener
from calibrant.names import check_model_name, is_model_name
from calibrant.settings import Settings
from calibrant.wire.answers import ModelAnswer
from calibrant_models.hosting import MANIFEST, Surrogate, load_model

log = logging.getLogger(__name__)

_Stamp = dict[str, tuple[int, int, int]]


class Catalog:
    """`loaded` may be read from any thread at any time: a model is fully loaded before it replaces the old one."""

    def __init__(self, settings: Settings, devices: Devices) -> None:
        self._settings, self._devices = settings, devices
        self.loaded: dict[str, Hosted] = {
            "forecast": HostedForecaster(ModelAnswer(name="forecast", kind="forecast"), settings, devices),
            "whiten": HostedWhitener(ModelAnswer(name="whiten", kind="whiten"), settings, devices),
        }
        self._built_in = frozenset(self.loaded)
        self._stamps: dict[str, _Stamp] = {}
        self._errors: dict[str, str] = {}
        self._loading = threading.Lock()

    def names(self) -> list[str]:
        return sorted(self.loaded.copy())

    def scan(self) -> None:
        """Load every new or changed folder, and drop the models whose folders are gone."""
        folders = {manifest.parent.name for manifest in self._settings.models.glob(f"*/{MANIFEST}")}
        for name in sorted(filter(is_model_name, folders.union(self._stamps.copy()))):
            self._refresh(name)

    def current(self, name: str) -> Hosted:
        """The model as its folder holds it now. This may load it, so it blocks."""
        self._refresh(check_model_name(name))
        if model := self.loaded.get(name):
            return model
        if error := self._errors.get(name):
            raise UnavailableError("model_unavailable", f"model {name} cannot be loaded: {error}")
        raise NotFoundError("unknown_model", f"there is no model {name}: `calibrant models` or GET /models lists them")

    def describe(self) -> list[ModelAnswer]:
        """Every model, with those that cannot be loaded."""
        return [self.about(name) for name in sorted(self.loaded.copy() | self._errors.copy())]

    def about(self, name: str) -> ModelAnswer:
        model = self.loaded.get(name)
        return (model.about if model else ModelAnswer(name=name)).model_copy(update={"error": self._errors.get(name)})

    def _refresh(self, name: str) -> None:
        if name in self._built_in or self._stamp(name) == self._stamps.get(name):
            return
        with self._loading:
            stamp = self._stamp(name)
            if stamp == self._stamps.get(name):
                return
            if stamp is None:
                for known in (self.loaded, self._stamps, self._errors):
                    known.pop(name, None)
                log.info("model removed", extra={"model": name})
                return
            try:
                self.loaded[name] = self._load(name)
                self._errors.pop(name, None)
                log.info("model loaded", extra={"model": name})
            except Exception as error:  # A model file is code, and may raise anything. The others must go on.
                self._errors[name] = str(error)
                log.error("model cannot be loaded", extra={"model": name, "cause": str(error)})
            self._stamps[name] = stamp

    def _load(self, name: str) -> Hosted:
        model = load_model(self._settings.models / name, self._devices.gpu)
        about = ModelAnswer(name=name, **model.manifest.model_dump(include=set(ModelAnswer.model_fields)))
        if isinstance(model, Surrogate):
            return HostedSurrogate(about, self._settings, self._devices, model)
        return HostedForecaster(about, self._settings, self._devices, model)

    def _stamp(self, name: str) -> _Stamp | None:
        """What changes whenever a model folder does, or None if there is none. A copy in progress changes it again."""
        files = {}
        try:
            for path in (self._settings.models / name).iterdir():
                with suppress(FileNotFoundError):  # An installer renames files while they are being listed.
                    stat = path.stat()
                    # Unlike the time of modification, this one also moves when a file is made readable.
                    files[path.name] = stat.st_ino, stat.st_size, max(stat.st_mtime_ns, stat.st_ctime_ns)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError:
            # Running out of file descriptors, or a network volume's hiccup, is no reason to drop a loaded model.
            # For any other, an attempt to load it names the cause.
            return self._stamps.get(name, {})
        return files if MANIFEST in files else None

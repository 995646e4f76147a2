"""Reading and managing a model's stored domains."""

from datetime import UTC, datetime
from typing import Any

from calibrant.charts import draw_charts
from calibrant.core.fitter import describe
from calibrant.core.lanes import Lane
from calibrant.core.link import StoreLink
from calibrant.core.targets import Targets
from calibrant.core.writer import Writer
from calibrant.hosted.base import Hosted
from calibrant.names import check_domain_name
from calibrant.records import decode_fitted, decode_report, decode_samples
from calibrant.wire.answers import DomainsAnswer, VersionAnswer
from calibrant.wire.json_body import encode_json
from calibrant.wire.requests import QueryRequest, RollbackRequest
from calibrant_store import Entry, Key


class Domains:
    def __init__(self, targets: Targets, link: StoreLink, writer: Writer, lane: Lane) -> None:
        self._targets, self._link, self._store, self._writer, self._lane = targets, link, link.store, writer, lane

    async def key(self, model: str, domain: str) -> Key:
        return Key((await self._targets.model(model)).name, check_domain_name(domain))

    async def count(self, model: str) -> int:
        return await self._link.read(lambda: self._store.count(model))

    async def page(self, model: str, cursor: str | None, limit: int) -> DomainsAnswer:
        hosted = await self._targets.model(model)
        page = await self._link.read(lambda: self._store.domains(model, cursor=cursor, limit=limit))
        return DomainsAnswer(domains=[_listed(hosted, entry) for entry in page.entries], next_cursor=page.cursor)

    async def versions(self, key: Key) -> list[VersionAnswer]:
        hosted = await self._targets.model(key.model)
        return [_listed(hosted, entry) for entry in await self._link.read(lambda: self._store.versions(key))]

    async def show(self, key: Key, version: int | None, *, parameters: bool) -> bytes:
        """A version as JSON, which is written in a thread since the fitted arrays can be large."""
        hosted = await self._targets.model(key.model)
        pointer, blob = await self._link.read(lambda: self._store.record(key, version))

        def render() -> bytes:
            fitted, report = decode_fitted(blob, pointer.digest), decode_report(blob)
            answer: dict[str, Any] = describe(key, pointer.version, report) | {
                "options": report["requested"]["options"],
                "input_names": fitted.input_names,
                "output_names": fitted.output_names,
                "outdated": fitted.fingerprint != hosted.fingerprint,
            }
            if parameters:
                answer["parameters"] = fitted.calibration.parameters()
            return encode_json(answer)

        return await self._lane.run(render)

    async def charts(self, key: Key, version: int | None, arrived: float) -> bytes:
        target = await self._targets.fetch(QueryRequest(model=key.model, domain=key.domain, version=version), arrived)
        fitted, found = target.fitted, target.version
        assert fitted is not None and found is not None
        blob = await self._link.read(lambda: self._store.rows(key, found))
        return await self._lane.run(lambda: encode_json(draw_charts(target.model, fitted, decode_samples(blob))))

    async def rollback(self, key: Key, request: RollbackRequest, token: str) -> None:
        await self._writer.change(
            lambda: self._store.rollback(key, request.version, token=token, expected_version=request.expected_version)
        )

    async def delete(self, key: Key, token: str) -> None:
        await self._writer.change(lambda: self._store.delete(key, token=token))

    async def pin(self, key: Key, version: int, *, pinned: bool) -> None:
        await self._link.write(lambda: self._store.pin(key, version, pinned))


def _listed(model: Hosted, entry: Entry) -> VersionAnswer:
    return VersionAnswer(
        domain=entry.key.domain,
        version=entry.version,
        created=datetime.fromtimestamp(entry.created, UTC),
        active=entry.active,
        pinned=entry.pinned,
        outdated=entry.summary.get("fingerprint", model.fingerprint) != model.fingerprint,
        evaluation=entry.note,
        **{name: value for name, value in entry.summary.items() if name != "fingerprint"},
    )

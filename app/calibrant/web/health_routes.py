"""Probes and metrics."""

import asyncio

from fastapi import Response

from calibrant.monitoring import CONTENT_TYPE
from calibrant.web.routing import TheService, new_router
from calibrant.wire.answers import HealthAnswer

router = new_router("health")


@router.get("/health/live")
async def live() -> HealthAnswer:
    """The process answers."""
    return HealthAnswer(status="live")


@router.get("/health/ready")
async def ready(service: TheService) -> HealthAnswer:
    """`ready`; `degraded` while only cached domains can be answered; otherwise 503."""
    return HealthAnswer(status=service.readiness())


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
async def metrics(service: TheService) -> Response:
    """Prometheus metrics, for all of this replica's workers."""
    return Response(await asyncio.to_thread(service.monitor.render), media_type=CONTENT_TYPE)

"""The Python client. `calls` says what each route is sent and how its answer is read; the clients only carry that."""

from calibrant.client.clients import AsyncClient, Client
from calibrant.client.results import CalibrantWarning, Calibration, Change, Evaluation, Model, Prediction, Version

__all__ = [
    "AsyncClient",
    "CalibrantWarning",
    "Calibration",
    "Change",
    "Client",
    "Evaluation",
    "Model",
    "Prediction",
    "Version",
]

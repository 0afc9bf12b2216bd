"""Request ids, the access log and traces."""

from serving.core.config import ServerConfig
from serving.core.dialect import Backend, Endpoints
from serving.core.request import Predictor


class Observer:
    def __init__(self, config: ServerConfig) -> None:
        self._config = config

    def predictor(self, inner: Predictor) -> Predictor:
        return inner

    def endpoints(self, offer: Endpoints) -> Endpoints:
        return offer

    def offers(self, offers: list[Endpoints], role: str, backend: Backend) -> list[Endpoints]:
        return offers

    async def close(self) -> None:
        pass

"""The last good certificates and tokens, so that a gateway can be replaced while their files are wrong."""

from typing import Any

from msgspec.structs import replace

from serving.core.config import ServerConfig
from serving.core.errors import StartupError
from serving.core.renewal import Renewed, renewed_identity, renewed_tokens


class SpareSecrets:
    def __init__(self, config: ServerConfig) -> None:
        """Raises `StartupError`."""
        self._config = config
        token_files = filter(None, (config.security.token_file, config.security.admin_token_file))
        every_tls = filter(None, set(map(config.tls_of, config.listeners)))
        try:
            self._followed: list[Renewed[Any]] = [renewed_tokens(name, None) for name in token_files]
            self._followed += [renewed_identity(tls, None) for tls in every_tls]
        except ValueError as error:
            raise StartupError(str(error)) from None

    def gateways_config(self) -> ServerConfig:
        last_good = {each.files: each.contents for each in self._followed}
        return replace(self._config, security=replace(self._config.security, last_good=last_good))

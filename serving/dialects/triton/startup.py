"""What the log says once the first models have loaded."""

import logging
from collections.abc import Sequence

from serving.core.config import ServerConfig
from serving.dialects.triton.questions import IndexEntry

log = logging.getLogger(__name__)

# Scripts wait for these words.
_SERVICES = {"grpc": "GRPCInferenceService", "http": "HTTPService", "metrics": "Metrics Service"}
_MAX_STATUS_CHARACTERS = 300


def log_models(entries: Sequence[IndexEntry]) -> None:
    rows = [("Model", "Version", "Status")]
    for entry in entries:
        # The whole of a traceback is in the log above.
        lines = entry.reason.strip().splitlines()
        reason = " ... ".join(dict.fromkeys(lines[:1] + lines[-1:]))[:_MAX_STATUS_CHARACTERS]
        rows.append((entry.name, entry.version or "-", entry.state + f": {reason}" * bool(reason)))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rule = f"+-{'-+-'.join('-' * width for width in widths)}-+"
    head, *body = (f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)
    log.info("\n%s", "\n".join([rule, head, rule, *body, rule]))


def log_services(config: ServerConfig) -> None:
    listeners = {listener.role: listener for listener in config.listeners}
    for role, service in _SERVICES.items():
        if listener := listeners.get(role):
            log.info("Started %s at %s:%d", service, listener.host, listener.port)

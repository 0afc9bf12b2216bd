"""A model's way into the server's log."""

import logging

from serving.dialects.triton.python_backend.context import context
from serving.dialects.triton.python_backend.text import as_text

_log = logging.getLogger("serving.model")


class Logger:
    INFO, WARNING, ERROR, VERBOSE = logging.INFO, logging.WARNING, logging.ERROR, logging.DEBUG

    @staticmethod
    def log(message: str, level: int = logging.INFO) -> None:
        if level != Logger.VERBOSE or context.log_verbose:
            # Later lines are indented, so that text from a request cannot pass for an entry of the log.
            text = "\n    ".join(context.host.as_the_user_knows(as_text(message)).splitlines())
            _log.log(max(level, logging.INFO), "%s: %s", context.host.model, text)

    @staticmethod
    def log_info(message: str) -> None:
        Logger.log(message, Logger.INFO)

    @staticmethod
    def log_warn(message: str) -> None:
        Logger.log(message, Logger.WARNING)

    @staticmethod
    def log_error(message: str) -> None:
        Logger.log(message, Logger.ERROR)

    @staticmethod
    def log_verbose(message: str) -> None:
        Logger.log(message, Logger.VERBOSE)

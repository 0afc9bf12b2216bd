"""The one model that this worker hosts, for the functions that take no model as an argument."""

from pathlib import Path

from serving.core.runtime import Host


class _Context:
    host: Host
    version_folder: Path
    log_verbose = False


context = _Context()

"""The kinds of remote store, and the choice among them."""

import pkgutil
import re
from pathlib import Path

from monitor.errors import SetupError
from monitor.extras import advice
from monitor.remotes.base import Remote
from monitor.settings import Source

# Named and not imported, so that a monitor loads only the library that it uses.
_HTTP, _FTP, _HADOOP = "http:HttpRemote", "ftp:FtpRemote", "hadoop:HadoopRemote"
_LOCAL, _CLOUD = "local:LocalRemote", "cloud:CloudRemote"

TYPES = {"general": _HTTP, "ftp": _FTP, "hdfs": _HADOOP, "afs": _HADOOP, "local": _LOCAL}
SCHEMES = {
    **dict.fromkeys(["http", "https"], _HTTP),
    **dict.fromkeys(["hdfs", "afs", "viewfs"], _HADOOP),
    **dict.fromkeys(["s3", "gs", "az"], _CLOUD),
    "ftp": _FTP,
    "file": _LOCAL,
}


def open_remote(source: Source) -> Remote:
    """Connects to nothing yet, so a monitor can start while its remote is down."""
    try:
        remote: Remote = pkgutil.resolve_name(f"{__name__}.{_kind(source)}")(source)
    except ModuleNotFoundError as error:
        if error.name != "obstore":
            raise
        raise SetupError(f"S3, GCS and Azure need obstore; {advice('cloud')}") from None
    return remote


def _kind(source: Source) -> str:
    if TYPES.get(source.type or "") == _HADOOP:
        return _HADOOP  # its client has schemes of its own
    if url := re.match(r"([A-Za-z][\w+.-]*)://", source.path):
        if url[1].lower() not in SCHEMES:
            raise SetupError(f"{url[0]} is not supported: use one of {', '.join(SCHEMES)}")
        return SCHEMES[url[1].lower()]
    if source.type:
        return TYPES[source.type]
    # A bare name that is no folder is more often a URL without its scheme, or a forgotten host.
    looks_local = source.path.startswith(("/", ".", "~")) or Path(source.path).is_dir()
    return _LOCAL if looks_local and not source.host else _HTTP

"""What one monitor follows, and where it installs it."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Source:
    """Where releases are published."""

    path: str = field(default="", repr=False)
    type: str | None = None
    host: str | None = field(default=None, repr=False)
    model_name: str = "model.tar"
    donefile_name: str = "fluid_time_file"
    timeout: float = 30
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    ftp_host: str | None = None
    ftp_port: int = 21
    ftp_username: str = ""
    ftp_password: str = field(default="", repr=False)
    hadoop_bin: str = "hadoop"
    fs_name: str = ""
    fs_ugi: str = field(default="", repr=False)


@dataclass(frozen=True)
class Limits:
    """The most that one release may hold, packed or unpacked."""

    size: int = 256 << 30
    files: int = 100_000


@dataclass(frozen=True)
class Settings:
    source: Source
    target: Path
    tmp: Path
    stamp_name: str
    unpacked_name: str
    interval: float
    limits: Limits
    public_keys: tuple[Path, ...] = ()
    model_id: str = ""

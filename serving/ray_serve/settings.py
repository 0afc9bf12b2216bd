"""What a replica is told, by `hotserve ray` or by the `args` of a Serve config file."""

import hashlib
import re
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

Command = Literal["serve", "triton", "torchserve"]
Count = Annotated[int, Meta(ge=1)]

# Folders, addresses and TLS. A replica sets the first two, and Ray's proxy ends the third.
_NOT_THE_USERS = re.compile(
    r"--(model|model-repository|model-store|ts-config|workdir|host|port|grpc_port|(http|grpc)-(address|port)"
    r"|tls[-_]\w+(-ca)?|local_path|local_model_name|once)"
)


class Settings(Struct, frozen=True, forbid_unknown_fields=True):
    remote_path: Annotated[str, Meta(min_length=1)]
    monitor_flags: tuple[str, ...] = ()
    command: Command = "serve"
    server_flags: tuple[str, ...] = ()
    replicas: Count = 1
    max_replicas: Count | None = None
    cpus: Annotated[float, Meta(gt=0)] = 1.0
    gpus: Annotated[float, Meta(ge=0)] = 0.0

    def __post_init__(self) -> None:
        if self.max_replicas is not None and self.max_replicas < self.replicas:
            raise ValueError(f"max_replicas is {self.max_replicas}, below the {self.replicas} replicas")
        for flag in (*self.monitor_flags, *self.server_flags):
            if _NOT_THE_USERS.fullmatch(name := flag.partition("=")[0]):
                raise ValueError(f"a replica takes no {name}: it has its own folders, and Ray has the ports")

    @property
    def content_key(self) -> str:
        """Replicas with the same key may take over each other's files."""
        content = self.remote_path, self.monitor_flags, self.command
        return hashlib.sha256(msgspec.json.encode(content)).hexdigest()[:16]


def read_settings(arguments: object) -> Settings:
    """Raises `ValueError`, with a message for the user."""
    return msgspec.convert(arguments, Settings, strict=False)  # `serve run` gives every value as text

"""What a script and its config amount to. The script's own process makes it, and every other one reads it."""

import msgspec
from msgspec import Struct

from serving.core.config import ServerConfig
from serving.dialects.paddle.settings import Folder

DIALECT = "pipeline"
READER = "@DAGExecutor"  # the RequestOp's name, under which an op finds the request


class Remote(Struct, frozen=True):
    endpoints: tuple[str, ...]
    client_config: str | None


class OpPlan(Struct, frozen=True):
    name: str
    follows: tuple[str, ...]  # ops that have workers
    reads_request: bool  # it runs the RequestOp itself, which saves a hop
    answers: bool = False  # and likewise the ResponseOp
    concurrency: int = 1
    timeout: float = 0.0  # seconds, for each attempt at `process`
    attempts: int = 1
    batch_size: int = 1
    batch_delay: float = 0.0
    fetch_list: tuple[str, ...] = ()
    fetch_by_alias: bool = False  # for an empty `fetch_list`
    model: Folder | None = None
    remote: Remote | None = None


class Plan(Struct, frozen=True):
    name: str | None  # None answers to any
    script: str
    ops: tuple[OpPlan, ...]  # each after those that it follows
    notes: tuple[str, ...] = ()

    @property
    def model(self) -> str:
        return self.name or DIALECT

    def model_of(self, op: str) -> str:
        return f"{self.model}.{op}"


class Script(Struct, frozen=True):
    """The user's code as it was at the start, so that a worker that starts later runs the same."""

    path: str
    package: str | None
    sources: dict[str, bytes]  # by path: the script, and the modules near it that it had imported
    argv: list[str]
    import_path: list[str]
    started_in: str
    serves_in: str


class Settings(Struct, frozen=True):
    plan: Plan
    script: Script


def read_settings(config: ServerConfig) -> Settings:
    return msgspec.msgpack.decode(config.settings, type=Settings)

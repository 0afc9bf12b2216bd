"""What the dialect's gateways, workers and manager tell each other."""

import json
from typing import Any

import msgspec
from msgspec import Struct, field

from serving.core.declaration import Rerun
from serving.core.errors import InvalidRequest

MAX_WORKERS = 256  # of a version
WORKFLOWS = "workflows/"  # before a workflow's name, so that its graph has a name that no model can have

# A reply's parameters are its headers, and these.
STATUS = ":status"
STREAM_NEXT = "ts_stream_next"

Input = tuple[str, str, bytes | memoryview]  # name, content type, value
Headers = dict[bytes, bytes]  # as the client spelt them
# A request's payload is its inputs and headers, and a handler's data are bytearrays.
read_payload = msgspec.msgpack.Decoder(tuple[list[tuple[str, str, bytearray]], Headers]).decode


def pretty(document: object) -> str:
    return json.dumps(document, indent=2, ensure_ascii=False)


class Key(Struct):
    secret: bytes
    expires: float  # epoch seconds


class Notice(Struct):
    keys: dict[str, Key] = {}  # by kind
    is_healthy: bool = True  # no default version has been left without workers by a failure
    only_model: str = ""  # if exactly one was loaded at the start


class Question(Struct, tag_field="question"):
    pass


class Register(Question):
    """The fields are the call's parameters. 0 and "" leave the choice to the archive and the config."""

    url: str = ""
    model_name: str = ""
    handler: str = ""
    runtime: str = ""
    batch_size: int = 0
    max_batch_delay: int | None = None
    initial_workers: int = 0
    response_timeout: int = 0
    startup_timeout: int = 0
    synchronous: bool = True
    s3_sse_kms: bool = False
    hotserve_rerun: Rerun | None = None


class List(Question):
    limit: int = 100
    next_page_token: int = 0


class AboutModel(Question):
    model_name: str
    model_version: str = ""  # empty is the default one


class Scale(AboutModel):
    min_worker: int = 1
    max_worker: int | None = None
    synchronous: bool = False


class Describe(AboutModel):
    customized: bool = False


class SetDefault(AboutModel):
    pass


class Unregister(AboutModel):
    pass


class Wake(AboutModel):
    """Answered once the version has a worker."""


class RegisterWorkflow(Question):
    url: str = ""
    workflow_name: str = ""
    response_timeout: int = 0
    startup_timeout: int = 0
    s3_sse_kms: bool = False


def check_source(call: Register | RegisterWorkflow) -> None:
    if not call.url:
        raise InvalidRequest("Parameter url is required.")
    if call.s3_sse_kms:
        raise InvalidRequest("s3_sse_kms is not supported; `hotserve monitor` follows S3.")


class ListWorkflows(List):
    pass


class DescribeWorkflow(Question):
    workflow_name: str


class UnregisterWorkflow(Question):
    workflow_name: str


class RenewKey(Question):
    type: str = ""


class Spent(Struct, array_like=True):
    requests: int = 0
    total_us: int = 0
    queue_us: int = 0


class Tally(Question):
    """What a gateway has answered since its last one."""

    statuses: list[int] = field(default_factory=lambda: [0] * 10)  # by their first digit
    models: dict[tuple[str, str], Spent] = {}  # by the name and version that the client gave
    last_run: tuple[int, int] | None = None  # microseconds in the queue and in the handler


class Scrape(Question):
    names: list[str]


_OfModels = Register | List | Scale | Describe | SetDefault | Unregister | Wake
_OfWorkflows = RegisterWorkflow | ListWorkflows | DescribeWorkflow | UnregisterWorkflow
AnyQuestion = _OfModels | _OfWorkflows | RenewKey | Tally | Scrape


class Answer(Struct):
    document: Any = None  # a string is a status sentence
    status: int = 200


class Series(Struct, array_like=True):
    """One of a worker's metrics, for one set of labels."""

    name: str
    kind: str  # "counter", "gauge" or "histogram"
    unit: str
    labels: dict[str, str]
    value: float = 0.0  # a histogram's sum
    buckets: list[int] = []  # counts, which are not cumulative

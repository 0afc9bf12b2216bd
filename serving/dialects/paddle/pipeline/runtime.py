"""Starts one of a script's ops in a worker."""

import logging
from pathlib import Path

import msgspec

from serving.core.declaration import Declaration
from serving.core.errors import ContentFault
from serving.core.request import Request
from serving.core.runtime import Host
from serving.core.spec import ModelFiles
from serving.dialects.paddle.pipeline import old_numpy
from serving.dialects.paddle.pipeline.alarm import Alarm
from serving.dialects.paddle.pipeline.hosted_op import HostedOp
from serving.dialects.paddle.pipeline.models import LocalModel
from serving.dialects.paddle.pipeline.ops import RequestOp
from serving.dialects.paddle.pipeline.plan import READER, Settings
from serving.dialects.paddle.pipeline.planning import ops_before
from serving.dialects.paddle.pipeline.processing import Processor
from serving.dialects.paddle.pipeline.script import rerun

log = logging.getLogger(__name__)


def warmups(folder: Path, files: ModelFiles, declaration: Declaration) -> list[Request]:
    return []


def python_path(folder: Path, files: ModelFiles) -> list[Path]:
    return []


def host(folder: Path, files: ModelFiles, host: Host) -> HostedOp:
    settings = msgspec.msgpack.decode((folder / files.graph).read_bytes(), type=Settings)
    try:
        return _start(settings, files.settings.decode(), host)
    except (Exception, SystemExit) as error:
        log.exception("the op could not start")
        raise ContentFault(f"{type(error).__name__}: {error}") from None


def _start(settings: Settings, name: str, host: Host) -> HostedOp:
    (plan,) = (op for op in settings.plan.ops if op.name == name)
    old_numpy.restore()
    response_op, connect = rerun(settings.script)
    ops, alarm = ops_before(response_op), Alarm()
    if name not in ops:
        raise RuntimeError(f"when a worker ran the script again, it made no op called {name!r}")
    op, request_op = ops[name], ops[READER]
    assert isinstance(request_op, RequestOp)
    op.concurrency, op.concurrency_idx = plan.concurrency, host.slot
    op._fetch_names = list(plan.fetch_list) or None
    if plan.model:
        op.client = LocalModel(host, plan.model.name, plan.fetch_by_alias, alarm)
    elif plan.remote:
        op.client = connect(plan.remote)
    if plan.reads_request and op is not request_op:
        request_op.init_op()
    op.init_op()
    if plan.answers:
        response_op.init_op()
    processor = Processor(op, plan, alarm) if plan.model or plan.remote else None
    return HostedOp(settings.plan.name, plan, op, (request_op, response_op), processor)

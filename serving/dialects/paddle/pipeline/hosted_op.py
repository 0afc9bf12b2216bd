"""One op in one worker. Ops keep state on `self` between their hooks, so all of them run here."""

import logging
from collections.abc import Sequence

from serving.core.declaration import Declaration, Schedule
from serving.core.errors import InternalError, InvalidRequest, ServingError
from serving.core.runtime import Job
from serving.core.spec import ModelSpec
from serving.dialects.paddle.pipeline import parcels
from serving.dialects.paddle.pipeline.channel import (
    ChannelData,
    ChannelDataErrcode,
    CustomException,
    ProductError,
)
from serving.dialects.paddle.pipeline.messages import MALFORMED, decode_request, encode_response, wrong_name
from serving.dialects.paddle.pipeline.models import LocalModel
from serving.dialects.paddle.pipeline.ops import Op, RequestOp, ResponseOp
from serving.dialects.paddle.pipeline.plan import DIALECT, READER, OpPlan
from serving.dialects.paddle.pipeline.processing import Processor, Work
from serving.dialects.paddle.pipeline.signature import CLIENT, DATA_ID, IS_JSON

log = logging.getLogger(__name__)

_MAX_MESSAGE_CHARACTERS = 2000
_ENDS_AT_ONCE = (MALFORMED, str(ChannelDataErrcode.NO_SERVICE.value))


class HostedOp:
    def __init__(
        self,
        service: str | None,
        plan: OpPlan,
        op: Op,
        ends: tuple[RequestOp, ResponseOp],
        processor: Processor | None,
    ) -> None:
        self._service = service
        self._plan = plan
        self._op = op
        self._request_op, self._response_op = ends
        self._processor = processor
        schedule = Schedule(plan.batch_size, has_rows=False, delay=plan.batch_delay)
        self.declaration = Declaration(DIALECT, ModelSpec((), ()), b"", schedule, "never", cacheable=False)

    def run(self, jobs: Sequence[Job]) -> None:
        works, for_model = [], []
        for job in jobs:
            work = Work(job, int((job.request.parameters or {})[DATA_ID]))
            try:
                if passing := self._gather(work):
                    self._send(job, passing)
                    continue
                if self._preprocess(work):
                    for_model.append(work)
            except Exception as error:
                work.error = error
            works.append(work)
        if self._processor is not None and for_model:
            self._processor.run(for_model)
        for work in works:
            try:
                if work.error is None:
                    self._send(work.job, self._postprocess(work), is_last=work is works[-1])
            except Exception as error:
                work.error = error
            if work.error is not None:
                self._fail(work, work.error)
                work.error = None  # its traceback refers to the work

    def report(self) -> bytes:
        return b""

    def close(self) -> None:
        pass

    def _gather(self, work: Work) -> ChannelData | None:
        """Returns what is not for this op: an error, a jump over it, or the RequestOp's own result."""
        results = {name: parcels.unpack(name, work.job.inputs) for name in self._plan.follows}
        for result in results.values():
            if result.error_code:
                return result
        if self._plan.reads_request:
            results[READER] = self._read(work)
        if self._op is self._request_op:
            return results[READER]
        for name in (op.name for op in self._op.get_input_ops()):
            result = results[name]
            if result.jump_from and self._op.name not in result.jump_to:
                return result
            work.inputs[result.jump_from or name], work.log_id = result.parse(), result.log_id
        return None

    def _read(self, work: Work) -> ChannelData:
        request = decode_request(work.job.inputs.pop(CLIENT).array.data, _is_json(work.job))
        if self._service is not None and request.name not in ("", self._service) and not _is_json(work.job):
            raise wrong_name(self._service)
        try:
            data, log_id, code, message = self._request_op.unpack_request_package(request)
        except CustomException:
            raise
        except Exception as error:
            reason = f"the request cannot be unpacked: {type(error).__name__}: {error}"
            raise CustomException(ChannelDataErrcode.RPC_PACKAGE_ERROR, reason) from None
        work.log_id = log_id or 0
        if code is not None:
            raise ProductError(code, message)
        return ChannelData(work.data_id, work.log_id, data)

    def _preprocess(self, work: Work) -> bool:
        """Whether the feed goes to the model."""
        self._focus_on(work)
        work.feed, skip, code, message = self._op.preprocess(work.inputs, work.data_id, work.log_id)
        if code is not None:
            raise ProductError(code, message)
        if not skip and self._processor and not all(isinstance(feed, dict) for feed in work.feeds):
            raise CustomException(
                ChannelDataErrcode.TYPE_ERROR, "preprocess must give a dict, or a list of them"
            )
        return not skip

    def _postprocess(self, work: Work) -> ChannelData:
        self._focus_on(work)
        fetched = work.feed if work.fetched is None else work.fetched
        data, code, message = self._op.postprocess(work.inputs, fetched, work.data_id, work.log_id)
        if code is not None:
            raise ProductError(code, message)
        if not isinstance(data, dict):
            raise CustomException(ChannelDataErrcode.TYPE_ERROR, "postprocess must give a dict")
        result = ChannelData(work.data_id, work.log_id, data)
        if (targets := self._op.get_jump_to_ops()) and self._op.check_jumping({work.data_id: data}):
            result.jump_from, result.jump_to = self._op.name, tuple(op.name for op in targets)
        return result

    def _focus_on(self, work: Work) -> None:
        if isinstance(self._op.client, LocalModel):
            self._op.client.request = work.job.request

    def _send(self, job: Job, result: ChannelData, is_last: bool = False) -> None:
        if self._plan.answers:
            response = self._response_op.pack_response_package(result)
            job.reply(payload=encode_response(response, _is_json(job)))
        else:
            job.reply(parcels.pack(self._op.name, result, copy=not is_last))

    def _fail(self, work: Work, error: Exception) -> None:
        """A failure ends the request here, unless the script has a ResponseOp that must see it."""
        if isinstance(error, InvalidRequest | InternalError) and error.code in _ENDS_AT_ONCE:
            work.job.end(error)
            return
        failed = ChannelData(work.data_id, work.log_id)
        if isinstance(error, ProductError):
            failed.error_code = ChannelDataErrcode.PRODUCT_ERROR.value
            failed.prod_error_code, failed.prod_error_info = error.error_code, _as_text(error)
        else:
            failed.error_code, reason = self._describe(work, error)
            if type(self._response_op) is ResponseOp:
                work.job.end(InternalError(reason, str(failed.error_code)))
                return
            failed.error_info = f"in step {self._op.name!r}: {reason}"
        try:
            self._send(work.job, failed)
        except Exception as second:
            work.job.end(InternalError(self._describe(work, second)[1]))

    def _describe(self, work: Work, error: Exception) -> tuple[int, str]:
        if isinstance(error, CustomException):
            return error.error_code, _as_text(error)
        if isinstance(error, ServingError):
            return ChannelDataErrcode.UNKNOW.value, f"its model failed: {_as_text(error)}"
        log.error(
            "op %r failed on data_id %s, log_id %r", self._op.name, work.data_id, work.log_id, exc_info=error
        )
        return ChannelDataErrcode.UNKNOW.value, f"{type(error).__name__}: {_as_text(error)}"


def _is_json(job: Job) -> bool:
    return bool((job.request.parameters or {})[IS_JSON])


def _as_text(error: Exception) -> str:
    return str(error)[:_MAX_MESSAGE_CHARACTERS].encode(errors="backslashreplace").decode()

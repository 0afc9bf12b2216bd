"""Turns a script's process into a server's supervisor."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NoReturn

import yaml

from serving.dialects.paddle.pipeline import script
from serving.dialects.paddle.pipeline.ops import Op, RequestOp, ResponseOp
from serving.dialects.paddle.pipeline.plan import Remote
from serving.dialects.paddle.pipeline.planning import server_config


class PipelineServer:
    def __init__(self, name: str | None = None) -> None:
        self._name = name or None
        self._response_op: ResponseOp | None = None
        self._config: Mapping[str, Any] | None = None

    def set_response_op(self, response_op: ResponseOp) -> None:
        if not isinstance(response_op, ResponseOp):
            raise TypeError("set_response_op takes a ResponseOp")
        self._response_op = response_op

    def prepare_server(self, yml_file: str | None = None, yml_dict: Mapping[str, Any] | None = None) -> None:
        if (yml_file is None) == (yml_dict is None):
            raise ValueError("give either yml_file or yml_dict")
        self._config = yml_dict
        # A worker has its settings from the supervisor, and the file may have changed since.
        if yml_file is not None and not script.is_rerun():
            try:
                self._config = yaml.safe_load(Path(yml_file).read_bytes()) or {}
            except (OSError, yaml.YAMLError) as error:
                sys.exit(f"cannot read the pipeline's config {yml_file}: {error}")

    def run_server(self) -> NoReturn:
        if self._response_op is not None and script.is_rerun():
            script.hand_over(self._response_op, _connect)
        if self._response_op is None or self._config is None:
            raise RuntimeError("the pipeline needs its ops and its config before it can run")
        try:
            config = server_config(self._name, self._response_op, self._config, script.capture())
        except ValueError as error:
            sys.exit(f"cannot serve the pipeline: {error}")
        from serving.supervisor.supervisor import serve  # only now: clients and workers do not need it

        sys.stdout.flush()
        serve(config)


def _connect(remote: Remote) -> object:
    from serving.pipeline.remote import RemoteModel  # few ops need its HTTP client

    return RemoteModel(remote)


class WebService:
    def __init__(self, name: str = "default_service") -> None:
        self.name = name
        self._server = PipelineServer(name)

    def get_pipeline_response(self, read_op: RequestOp) -> Op:
        """Builds the ops, from `read_op` on, and returns the last."""
        raise NotImplementedError(
            "override get_pipeline_response; for a model without ops, run `python -m serving.serve`"
        )

    def prepare_pipeline_config(
        self, yml_file: str | None = None, yml_dict: Mapping[str, Any] | None = None
    ) -> None:
        self._server.set_response_op(ResponseOp([self.get_pipeline_response(RequestOp())]))
        self._server.prepare_server(yml_file, yml_dict)

    def run_service(self) -> NoReturn:
        self._server.run_server()

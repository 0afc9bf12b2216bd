"""A pipeline takes the same settings from its config.yml."""

import json

import grpc
import pytest

from serving.dialects.paddle.proto import pipeline_service_pb2 as pb
from tests.security.helpers import USER, bearer, call, send
from tests.support.pipeline import PipelineServer

METHOD = f"/{pb.DESCRIPTOR.services_by_name['PipelineService'].full_name}/inference"
SCRIPT = """
from serving.pipeline import Op, WebService


class Shout(Op):
    def preprocess(self, input_dicts, data_id, log_id):
        (given,) = input_dicts.values()
        return {"text": given["text"].upper()}, True, None, ""


class Shop(WebService):
    def get_pipeline_response(self, read_op):
        return Shout(name="shout", input_ops=[read_op])


service = Shop(name="shop")
service.prepare_pipeline_config("config.yml")
service.run_service()
"""


@pytest.mark.slow
def test_mutual_tls_and_tokens(tmp_path, secrets):
    (script := tmp_path / "source/shouting.py").parent.mkdir()
    script.write_text(SCRIPT)
    config = dict(flag.removeprefix("--").split("=") for flag in secrets.flags("_"))
    asked = {"key": ["text"], "value": ["hello"]}
    with PipelineServer(script, tmp_path, config) as server:
        server.next_live()
        refused, answered = (
            send(server.port, secrets.context(), "POST", "/shop/prediction", json.dumps(asked), bearer(token))
            for token in (None, USER)
        )
        assert (refused.status, json.loads(refused.body)["code"]) == (401, 16)
        assert json.loads(answered.body)["value"] == ["HELLO"]
        with secrets.channel(server.rpc_port) as channel:
            body = pb.Request(**asked).SerializeToString()
            assert call(channel, METHOD, body).code() == grpc.StatusCode.UNAUTHENTICATED
            assert pb.Response.FromString(call(channel, METHOD, body, USER).result()).value == ["HELLO"]

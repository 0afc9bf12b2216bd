"""TorchServe's dialect and Paddle's pipeline have all that the others do."""

import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from tests.observing.helpers import PROMPT_SPANS, Scrape, entries
from tests.support import v2
from tests.support.pipeline import PipelineServer
from tests.support.server import free_port, wait_until

_SCRIPT = """
from serving.pipeline import Op, WebService

class Echo(Op):
    def preprocess(self, input_dicts, data_id, log_id):
        (given,) = input_dicts.values()
        return {"said": given["say"]}, False, None, ""

class Service(WebService):
    def get_pipeline_response(self, read_op):
        return Echo(name="echo", input_ops=[read_op])

service = Service("shop")
service.prepare_pipeline_config("config.yml")
service.run_service()
"""


def test_torchserve(tmp_path, receiver):
    pytest.importorskip("ts")
    from tests.support.torchserve import OPEN, TorchServer, archive

    archive(tmp_path / "store", "probe")
    flags = ["--models", "probe.mar", "--log-format", "json", "--trace-endpoint", receiver.url]
    with TorchServer(tmp_path, *OPEN, *flags, env=PROMPT_SPANS) as server:
        (made,) = server.predict("probe", do="version").headers.get_all("x-request-id")
        assert uuid.UUID(made)
        assert [span.name for span in receiver.trace_of(made)] == ["POST probe", "queue", "run"]
        server.call(
            "Predictions", model_name="probe", input={"do": b"version"}, metadata=[("x-request-id", "g")]
        )
        assert len(receiver.trace_of("g")) == 3
        failed = server.predict("probe", do="die", headers={"X-Request-Id": "mine"})
        assert failed.headers.get_all("x-request-id") == ["mine"]
        assert "died" in entries(server, request_id="mine")[0]["error"]

        archive(server.store, "probe", version="2.0", file="second.mar")
        server.must("POST", "/models?url=second.mar&initial_workers=1")
        server.must("PUT", "/models/probe/2.0/set-default")
        port = server.ports["metrics"]
        wait_until(lambda: Scrape(port)("swaps_total", model="probe") == 1)
        now = Scrape(port)
        assert [now("requests_total", model="probe", outcome=each) for each in ("ok", "error")] == [2, 1]
        assert sorted(each.labels["label"] for each in now.of("model_version_info")) == ["1.0", "2.0"]
        assert v2.send(port, v2.Call("/page.json")).json["models"][0]["name"] == "probe"
        now.check_with_promtool()

        archive(server.store, "probe", file="third.mar")
        server.must("POST", "/models?url=third.mar&model_name=asleep")

        def wake(name: str) -> int:
            return server.predict("asleep", do="version", headers={"X-Request-Id": name}).status

        with ThreadPoolExecutor() as pool:  # both wait for its first worker
            assert list(pool.map(wake, "ab")) == [200, 200]
        assert [len(receiver.trace_of(name)) for name in "ab"] == [3, 3]


def test_a_pipeline_takes_it_all_from_its_config(tmp_path, receiver, monkeypatch):
    (script := tmp_path / "source/echo.py").parent.mkdir()
    script.write_text(_SCRIPT)
    (tmp_path / "tokens").write_text(f"{(token := 'k' * 32)}\n")
    monkeypatch.setenv(*next(iter(PROMPT_SPANS.items())))
    config = {"log_format": "json", "access_log": True, "trace_endpoint": receiver.url}
    config |= {"metrics_port": (port := free_port()), "token_file": "tokens", "status_page": False}
    with PipelineServer(script, tmp_path, config) as server, requests.Session() as session:
        entries(server, model="shop", event="is live")
        session.trust_env, session.headers["authorization"] = False, f"Bearer {token}"
        url = f"http://127.0.0.1:{server.port}/shop/prediction"
        refused = server.post({})
        assert entries(server, request_id=refused.headers["x-request-id"])[0]["status"] == 401
        reply = session.post(url, json={"key": ["say"], "value": ["hello"]})
        assert reply.json()["value"] == ["hello"]
        assert "step echo" in [span.name for span in receiver.trace_of(reply.headers["x-request-id"])]
        failed = session.post(url, json={"key": [], "value": []})
        (entry,) = entries(server, request_id=failed.headers["x-request-id"], level="WARNING")
        assert failed.json()["err_no"] and "KeyError" in entry["error"]
        now = Scrape(port, "/metrics")  # which needs no token
        assert [now("requests_total", model="shop", outcome=each) for each in ("ok", "error")] == [1, 1]
        assert v2.send(port, v2.Call("/")).status == 404
        assert token not in server.log and "no effect" not in server.log

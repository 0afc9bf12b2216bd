"""Starting, stopping and asking a server."""

import json
import re
import socket

import psutil
import pytest
import requests

from serving.dialects.paddle.settings import build_parser, read_settings, server_config
from tests.server.helpers import ZEROS, price, settle
from tests.support.clients import Refused, predict
from tests.support.models import paddle_model
from tests.support.onnx_models import write_onnx_linear
from tests.support.program import PROJECT, run
from tests.support.server import free_port, wait_until

ACCEPTED = """--port 9000 --thread 8 --gpu_ids 0,1,0 --device gpu --runtime_thread_num 3
    --batch_infer_size 16
    --op GeneralReaderOp:0 general_infer GeneralResponseOp --workdir work --max_body_size 1 --precision FP16
    --ir_optim --mem_optim_off --use_mkl --use_trt --use_calib --gpu_multi_stream
    --min_subgraph_size 5
    --trt_workspace_size 1024 --trt_use_static --gpu_memory_mb 99 --cpu_math_thread_num 2
    --encryption_rpc_port 12001 --enable_prometheus --prometheus_port 19000 --request_cache_size 4096
    --product_name shop --container_id box"""
REFUSED = """--use_lite --use_xpu --use_ascend_cl --use_encryption_model --use_dist_model
    --dist_master_serving --dist_carrier_id --dist_cfg_file --dist_endpoints --dist_nranks
    --dist_subgraph_index --dist_worker_serving_endpoints"""


def configure(flags: str):
    return server_config(build_parser("serve").parse_args(flags.split()))


def test_paddle_servings_flags_reach_the_config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = configure(f"start --model ocr/ {ACCEPTED}")
    (model,) = read_settings(config).models
    assert (model.name, model.folder) == ("ocr", str(tmp_path / "ocr"))
    assert (config.listeners[0].host, config.port, config.state_folder) == (
        "0.0.0.0",
        9000,
        str(tmp_path / "work_9000"),
    )
    assert (config.metrics_port, config.cache_bytes, config.limits.max_body_bytes) == (19000, 4096, 64 << 20)
    assert [slot.gpu for slot in model.slots] == [0, 1, 0]
    slot = model.slots[0]
    assert (slot.lanes, slot.max_batch_rows, slot.precision, slot.math_threads) == (3, 16, "fp16", 2)
    assert (slot.trt_min_subgraph_size, slot.trt_workspace_bytes, slot.gpu_memory_mb) == (5, 1024, 99)
    assert slot.use_trt and slot.trt_calibration and slot.trt_static and slot.gpu_multi_stream
    assert not slot.memory_optim


def test_unique_prefixes_of_paddle_servings_flags_still_work():
    config = configure("--mod m --po 9000 --thr 1 --gpu_i -1 --max_b 100000000 --request_c 5 --run 1")
    assert (config.port, config.limits.max_body_bytes, config.cache_bytes) == (9000, 100000000, 5)
    (slot,) = read_settings(config).models[0].slots
    assert (slot.gpu, slot.lanes) == (None, 1)


@pytest.mark.parametrize("flag", REFUSED.split())
def test_what_cannot_be_honoured_is_refused_with_the_reason(flag, capsys):
    with pytest.raises(SystemExit):
        configure(f"--model m {flag}")
    assert f"{flag} is not supported: hotserve" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "--model is required"),
        ("--model a b --swap rolling", "chain"),
        (f"--model {__file__}", "is a file"),
        ("--model m --op GeneralDetectionOp", r"C\+\+"),
        ("--model m --gpu_ids 0 1", "write 0,1"),
        ("--model m --gpu_ids 0,-1", "neither"),
        ("--model m --use_trt", "needs --gpu_ids"),
    ],
)
def test_a_mistake_is_named(flags, message):
    with pytest.raises(ValueError, match=message):
        configure(flags)


def test_the_docs_list_every_flag():
    documented = set(re.findall(r"--\w+", (PROJECT / "docs/serve.md").read_text()))
    flags = {flag for action in build_parser("serve")._actions for flag in action.option_strings}
    assert flags - documented == {"-h", "--help"}
    assert set(re.findall(r"--\w+", ACCEPTED + REFUSED)) <= flags


@pytest.mark.parametrize("model", ["paddle", "onnx"])
def test_a_gpu_that_is_not_there_is_an_error(serve, tmp_path, model):
    folder = paddle_model("linear_pdmodel") if model == "paddle" else write_onnx_linear(tmp_path / "model")
    server = serve(folder, "--gpu_ids", "0", wait=False, env={"CUDA_VISIBLE_DEVICES": ""})
    assert server.wait() == 1
    assert re.search(r"cannot serve .*(GPU|CUDA)", server.log) and "trying again" not in server.lines[-1]


def test_a_folder_with_two_models_names_both(serve, tmp_path):
    for name in ("det", "rec"):
        write_onnx_linear(tmp_path / "models" / name)
    server = serve(tmp_path / "models", wait=False)
    assert server.wait() == 1
    assert re.search("cannot serve.*det.*rec", server.log)


def test_an_engine_that_cannot_run_the_model_is_an_error(serve):
    server = serve(paddle_model("linear_pdmodel"), "--engine", "onnxruntime", wait=False)
    assert server.wait() == 1 and "--engine onnxruntime cannot run" in server.log


def test_a_port_in_use_is_refused(serve, tmp_path):
    folder = write_onnx_linear(tmp_path / "model", 1)
    grpc_port = free_port()
    first = serve(folder, "--grpc_port", grpc_port)
    rivals = [
        serve(folder, port=first.port, wait=False),
        serve(folder, "--workdir", "elsewhere", port=first.port, wait=False),
        serve(folder, "--grpc_port", grpc_port, wait=False),
    ]
    assert [rival.wait() for rival in rivals] == [1, 1, 1]
    assert all(re.search(f"port ({first.port}|{grpc_port})", rival.lines[-1]) for rival in rivals)
    assert price(first.port) == price(grpc_port, "grpc") == 1


@pytest.mark.slow
def test_stop_ends_only_the_servers_of_its_folder_or_port(serve, tmp_path):
    folder = write_onnx_linear(tmp_path / "model", 1)
    here, there = serve(folder), serve(folder, cwd=folder)
    homed = serve(folder, env={"SERVING_HOME": str(tmp_path / "home")})
    assert run("serving.serve", "stop", cwd=tmp_path).returncode == 0
    socket.create_server(("127.0.0.1", here.port)).close()
    assert here.wait() == 0
    assert price(there.port) == price(homed.port) == 1
    run("serving.serve", "stop", cwd=folder, env={"SERVING_HOME": str(tmp_path / "home")})
    assert (homed.wait(), price(there.port)) == (0, 1)
    run("serving.cli", "serve", "kill", "--port", there.port, cwd=tmp_path)
    assert there.wait() == 137
    assert "no server" in run("serving.serve", "stop", cwd=tmp_path).stdout


def test_status_and_metrics_sum_over_gateways(serve, tmp_path):
    metrics_port = free_port()
    flags = ["--gateways", "2", "--name", "houses", "--enable_prometheus", "--prometheus_port", metrics_port]
    server = serve(write_onnx_linear(tmp_path / "model"), *flags, "--workdir", "work")
    for _ in range(9):
        predict(server.port, ZEROS)
    with pytest.raises(Refused):
        predict(server.port, ZEROS, ["typo"])
    metrics = requests.get(f"http://127.0.0.1:{metrics_port}/metrics", proxies={"http": ""}).text
    assert 'pd_query_request_success_total{model="general",version="0"} 9.0' in metrics
    assert 'pd_query_request_failure_total{model="general",version="0"} 1.0' in metrics
    shown = run("serving.cli", "status", "--port", server.port).stdout
    assert f"houses: version {server.first_version}" in shown and "9 requests answered, 1 failed" in shown
    status = json.loads(run("serving.cli", "status", "--json", "--port", server.port).stdout)
    assert status["models"][0]["version"] == server.first_version
    assert (tmp_path / f"work_{server.port}/models").is_dir() and not server.state.exists()
    assert run("serving.cli", "status", "--port", free_port()).returncode == 1


def test_only_workers_hold_a_framework_and_only_the_port_is_open(serve):
    server = serve(paddle_model("linear_pdmodel"))
    settle(server)
    status = server.status()
    for pid in (status["pid"], *status["gateway_pids"]):
        libraries = " ".join(mapping.path for mapping in psutil.Process(pid).memory_maps())
        assert not re.search("libpaddle|openvino|onnxruntime|libtorch", libraries)
    sockets = [link for process in server.processes() for link in process.net_connections("inet")]
    assert {tuple(link.laddr) for link in sockets} == {("127.0.0.1", server.port)}


def test_busy_polling_ends_when_the_requests_do(serve, tmp_path):
    server = serve(write_onnx_linear(tmp_path / "model", 1), "--busy_poll_ms", "5")
    settle(server)
    assert [price(server.port, transport) for transport in ("proto", "grpc")] == [1, 1]
    status = server.status()
    for pid in (*status["gateway_pids"], status["models"][0]["workers"][0]["pid"]):
        assert wait_until(lambda pid=pid: psutil.Process(pid).cpu_percent(0.1) == 0)


@pytest.mark.slow
def test_check_names_each_engine():
    checked = run("serving.serve", "check")
    assert checked.returncode == 0
    assert {"paddle: installed", "onnxruntime: installed"} <= set(checked.stdout.splitlines())

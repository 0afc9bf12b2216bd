"""`hotserve bench` against real servers. Counts are checked, and speed is not judged."""

import json
import os
import pty
import subprocess
import sys
import termios
from array import array
from urllib.parse import quote

import numpy as np
import pytest
import trustme
from PIL import Image

from serving.commands.bench.load import Tally
from serving.commands.bench.results import remarks, row, summarize
from tests.support.onnx_models import write_onnx_linear
from tests.support.program import environment, run
from tests.support.server import free_port, wait_until
from tests.tools.conftest import ODD_INPUT, ODD_NAME

BRIEF = ("--seconds", "0.2", "--warmup", "0")


def bench(server, model, *flags, status=0, env=None) -> list[dict] | str:
    """The results, or else why there are none."""
    done = run("serving.cli", "bench", model, "--port", server.port, "--json", *BRIEF, *flags, env=env)
    assert done.returncode == status, done.stderr
    assert "\x1b" not in done.stderr
    return json.loads(done.stdout)["results"] if done.stdout else done.stderr


def counted(server, model: str) -> np.ndarray:
    """Requests and rows, as the server has counted them."""
    (stats,) = server.call("GET", f"/v2/models/{quote(model, safe='')}/stats")[1]["model_stats"]
    return np.array([stats["inference_stats"]["success"]["count"], stats["inference_count"]], int)


def moody_request(folder, value: float) -> tuple:
    """Below 0, every other request fails. Above 1, each takes a millisecond less than that."""
    entry = {"name": ODD_INPUT, "datatype": "FP32", "shape": [1], "data": [value]}
    (folder / "request.json").write_text(json.dumps({"inputs": [entry]}), "utf-8-sig")
    return "--request", folder / "request.json"


def test_the_sweep_counts_what_the_server_counts(triton):
    before = counted(triton, ODD_NAME)
    points = bench(triton, ODD_NAME, "--concurrency", "1,3", "--processes", "2")
    assert [(point["batch"], point["concurrency"]) for point in points] == [(1, 1), (1, 3), (8, 1), (8, 3)]
    # Each batch size is tried once first, and each client's last reply comes after the end.
    sent = [(point["requests"] + point["concurrency"], point["batch"]) for point in points] + [(1, 1), (1, 8)]
    expected = [sum(count for count, _ in sent), sum(count * rows for count, rows in sent)]
    wait_until(lambda: (counted(triton, ODD_NAME) - before).tolist() == expected)
    for point in points:
        assert point["rows_per_second"] == pytest.approx(point["requests"] * point["batch"] / 0.2)


def test_open_axes_are_asked_for_and_a_refused_batch_is_sent_once(triton):
    assert "--shape x=1,3,N,N" in bench(triton, "open", status=1)
    fits, refused = bench(
        triton, "open", "--shape", "x=3,8,8", "--batch=2,5", "--concurrency=2", "--text", status=1
    )
    assert (fits["failed"], refused["failed"], refused["p50_ms"]) == (0, 1, None)
    assert "HTTP 400" in (reason := next(iter(refused["failures"]))) and "must be <= 4" in reason


def test_failures_are_counted_apart(triton, tmp_path):
    flags = (*moody_request(tmp_path, -1), "--concurrency", "2")
    (point,) = bench(triton, "moody", *flags, status=1)
    assert point["requests"] > 0
    assert abs(point["failed"] - point["requests"]) <= 3
    (reason,) = point["failures"]
    assert reason.startswith("HTTP 500") and "an odd" in reason


def test_latency_includes_the_model_and_a_timeout_is_a_failure(triton, tmp_path):
    (point,) = bench(triton, "moody", *moody_request(tmp_path, 21), "--concurrency=1", "--seconds=0.5")
    assert 20 <= point["p50_ms"] <= point["p95_ms"] <= point["p99_ms"]
    (point,) = bench(triton, "moody", *moody_request(tmp_path, 301), "--timeout=0.25", status=1)
    assert point["failures"] == {"no reply within 0.25 s": 1}


def test_a_terminal_gets_a_bar_and_a_table_and_the_plot_is_drawn(triton, tmp_path):
    np.save(tmp_path / "x.npy", np.ones((3, 2), "float16"))
    flags = [f"--port={triton.port}", "--input=x=x.npy", "--concurrency=2", "--plot=plot.png", *BRIEF]
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 100))
    command = [sys.executable, "-m", "serving.cli", "bench", "half", *flags]
    table = subprocess.check_output(command, cwd=tmp_path, env=environment(), stderr=theirs, text=True)
    assert "batch 3, 2 clients" in os.read(ours, 1 << 16).decode(errors="replace")
    os.close(ours), os.close(theirs)
    heading, line = table.splitlines()[:2]
    assert heading.split()[:4] == ["batch", "clients", "requests/s", "rows/s"]
    assert line.split()[:2] == ["3", "2"]
    with Image.open(tmp_path / "plot.png") as image:
        assert (31, 119, 180) in {color for _, color in image.convert("RGB").getcolors(1 << 24)}


def test_tls_and_a_token(serve, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "server.pem")
    authority.issue_cert("bench").private_key_and_cert_chain_pem.write_to_path(
        client := tmp_path / "client.pem"
    )
    (tmp_path / "tokens").write_text(token := "a-long-enough-secret-token")
    secure = (
        "--tls_cert",
        "server.pem",
        "--tls_key",
        "server.pem",
        "--tls_client_ca",
        "ca.pem",
        "--token_file",
        "tokens",
    )
    server = serve(write_onnx_linear(tmp_path / "linear"), *secure, "--engine", "onnxruntime")
    flags = ("--ca_file", tmp_path / "ca.pem", "--cert_file", client, "--batch=2", "--concurrency=2")
    assert "HTTP 401" in bench(server, "linear", *flags, status=1)
    assert "CERTIFICATE_VERIFY_FAILED" in bench(server, "linear", "--tls", status=1)
    (point,) = bench(server, "linear", *flags, "--warmup=0.2", env={"HOTSERVE_TOKEN": token})
    assert point["requests"] > 0


def test_no_server_is_said_plainly():
    done = run("serving.cli", "bench", "model", "--port", port := free_port())
    assert done.returncode == 1
    assert done.stderr.startswith(f"hotserve bench: 127.0.0.1:{port} did not answer")


def test_a_busy_client_process_is_named_as_the_limit():
    tallies = [Tally(array("f", np.arange(1, 101) / 1000), cpu_share=share) for share in (0.2, 0.95)]
    point = summarize(4, 2, 2.0, tallies)
    assert (point.requests_per_second, point.rows_per_second, point.p50_ms) == (100, 400, 50.5)
    assert row(point).endswith("95% *")
    assert "This client was the limit" in next(remarks([point]))
    assert list(remarks([summarize(4, 2, 2.0, tallies[:1])])) == []

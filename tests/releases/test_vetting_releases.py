"""What keeps a bad release from going live, and what lets an intended change through."""

import numpy as np
import pytest

from tests.releases.helpers import (
    command,
    write_example,
    write_fragile,
    write_nan,
    write_renamed_input,
    write_renamed_output,
    write_variant,
)
from tests.server.helpers import ROWS, ZEROS, price, replace_model, settle, stamp
from tests.support.clients import predict
from tests.support.models import LINEAR_WEIGHTS
from tests.support.onnx_models import write_onnx_linear

ORT = ("--engine", "onnxruntime")


def test_each_kind_of_bad_answer_is_rejected_with_its_reason(serve, tmp_path):
    folder = write_onnx_linear(tmp_path / "model", 1)
    server = serve(folder, *ORT)
    settle(server)
    infinite = "price = Exp(linear)"
    whole = ("price = Cast<to = 7>(linear)", 0, "(float[N,13] x) => (int64[N,1] price)")
    for write, arguments, reason in [
        (write_nan, (), "output 'price' has NaN where the live version's has none; version"),
        (write_fragile, (0, 10), "it fails a request that the live version ran: the model cannot run x"),
        (write_renamed_input, (), "has no input 'x'.*hotserve promote"),
        (write_renamed_output, (), "has no output 'price', which clients get.*hotserve promote"),
        (write_variant, whole, r"'price' is int64 of shape \[\d, 1\], but the live version's is float32"),
        (write_variant, (infinite, 1000), "'price' is infinite.*hotserve promote"),
    ]:
        replace_model(folder, write, *arguments)
        server.expect(f"is rejected: .*{reason}")
        assert price(server.port) == 1
    replace_model(folder, write_onnx_linear, 2)
    server.next_live()
    assert (price(server.port), server.model()["problem"]) == (2, None)


def test_nan_is_rejected_before_any_request_and_for_good(serve, tmp_path):
    folder = write_onnx_linear(tmp_path / "model", 1)
    server = serve(folder, *ORT)
    replace_model(folder, write_nan)
    server.expect("is rejected.*NaN")
    assert price(server.port) == 1
    server.expect("is rejected.*NaN")  # judged again, on the real request
    assert "only the signature and drift checks" in command(server, "promote", succeeds=False)
    stamp(folder)
    server.expect("is rejected.*NaN")

    server.kill()  # it forgets its samples, on which the verdict rests
    again = serve(folder, *ORT, port=server.port)
    assert (again.first_version, price(again.port)) == (server.first_version, 1)
    assert "NaN" in again.model()["problem"]["detail"]


def test_drift_is_reported_limited_and_overridden(serve, tmp_path):
    folder = write_onnx_linear(tmp_path / "model", 0)
    server = serve(folder, *ORT, "--max_drift", "0.05")
    settle(server)
    largest = (ROWS["x"] @ LINEAR_WEIGHTS).max()
    for bias in (6, 12):  # each is measured against the version before, so their sum may pass the limit
        replace_model(folder, write_onnx_linear, bias)
        server.next_live()
        assert server.model()["drift"] == pytest.approx(6 / (largest + bias - 6), rel=1e-3)
    replace_model(folder, write_onnx_linear, 100)
    server.expect(r"is rejected: output 'price' drifts by 0\.4.* most allowed is 0\.05")
    assert "is live" in command(server, "promote")
    assert price(server.port) == 100
    assert "already serving" in command(server, "promote", succeeds=False)


def test_promote_lets_a_new_signature_through_but_not_nan(serve, tmp_path):
    folder = write_onnx_linear(tmp_path / "model", 1)
    server = serve(folder, *ORT)
    settle(server)
    both = "zero = Sub(linear, linear)\n price = Div(zero, zero)\n extra = Identity(linear)"
    replace_model(folder, write_variant, both, 0, "(float[N,13] x) => (float[N,1] price, float[N,1] extra)")
    server.expect("is rejected.*NaN")
    command(server, "promote", succeeds=False)

    replace_model(folder, write_renamed_input, 2)
    server.expect("is rejected")
    command(server, "promote")
    assert predict(server.port, {"features": ZEROS["x"]})["price"] == 2
    for _ in range(5):  # clients that have not caught up neither get old answers nor undo the change
        with pytest.raises(Exception, match="no input 'x'"):
            predict(server.port, ZEROS)
    assert server.model()["trial"]["errors"] == 0

    replace_model(folder, write_onnx_linear, 3)  # the promotion was for that one release
    server.expect("is rejected.*no input 'features'")


def test_a_release_must_pass_its_own_examples(serve, tmp_path):
    def write(folder, bias, expected):
        write_onnx_linear(folder, bias)
        path = write_example(folder, "零 zeros.json", [[0] * 13], [[expected]])
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b", ", b",\r\n"))
        (path.parent / "._zeros.json").write_bytes(b"\0\5")
        np.save(path.parent / "rows.npy", ROWS["x"].astype("float64"))
        write_example(folder, "rows.json", {"file": "rows.npy"}, (ROWS["x"] @ LINEAR_WEIGHTS + bias).tolist())

    write(folder := tmp_path / "model", 1, 1)
    server = serve(folder, *ORT)
    assert server.workers()[0]["settled"]  # examples stand in for real requests
    replace_model(folder, write, 2, 2.1)
    server.expect("is rejected: it fails its example .*zeros.json: output 'price' is off by 0.048")
    command(server, "promote", succeeds=False)
    replace_model(folder, write, 2, 2.001)
    server.next_live()
    assert price(server.port) == 2

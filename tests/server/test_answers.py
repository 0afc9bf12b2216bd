"""Whatever the engine, the batching and the transport, the answer is a direct Paddle call's."""

import numpy as np
import pytest

from tests.server.helpers import LinearLoad, paused, read_answer, send_unanswered, settle
from tests.support.clients import TRANSPORTS, Client, Load, Refused, predict
from tests.support.models import (
    HAS_PIR,
    LINEAR_BIAS,
    LINEAR_WEIGHTS,
    detector_feed,
    paddle_direct,
    paddle_model,
    ppocr_model,
    text_image,
    write_linear,
)
from tests.support.onnx_models import write_onnx
from tests.support.server import wait_until

ROWS = np.arange(26, dtype="float32").reshape(2, 13)
SIZES = {
    "det": [(160, 320), (96, 224)],
    "cls": [(48, 192), (48, 96)],
    "rec": [(48, 320), (48, 64)],
}


def wait_until_settled(server) -> dict:
    return wait_until(lambda: next((worker for worker in server.workers() if worker["settled"]), None))


@pytest.mark.parametrize("kind", SIZES)
@pytest.mark.slow
def test_ppocr_answers_as_paddle_does_before_and_after_it_is_sped_up(serve, kind):
    usual, other = SIZES[kind]
    images = [
        text_image("Hot swap 2027\nno request lost", *usual)[None],
        text_image("invoice 41", *other)[None],
        np.stack([text_image("total due", *usual)[:, ::-1, ::-1], text_image("", *usual)]),
        np.random.default_rng(0).uniform(-1, 1, (1, 3, *usual)).astype("float32"),
    ]
    expected = paddle_direct(ppocr_model(kind), [{"x": image} for image in images])
    assert np.ptp(*expected[0].values()) > 0.9, "an output that is near-constant would match anything"
    server = serve(ppocr_model(kind))

    def check():
        for transport in TRANSPORTS:
            for image, direct in zip(images, expected, strict=True):
                outputs = predict(server.port, {"x": image}, transport=transport).outputs
                assert outputs.keys() == direct.keys()
                np.testing.assert_allclose(*outputs.values(), *direct.values(), atol=1e-4, rtol=0)

    (first,) = server.workers()
    assert (first["setup"], first["max_batch_rows"], first["settled"]) == ("paddle", 1, False)
    check()
    settled = wait_until_settled(server)
    # On OpenVINO det is too near the limit, and rec can be. For cls it is several times faster.
    assert settled["setup"] == "openvino" or (kind != "cls" and "not openvino" in settled["notes"][0])
    check()


def test_a_request_that_only_the_reference_engine_runs_is_still_answered(serve):
    small = {"x": text_image("a", 32, 32)[None]}
    (direct,) = paddle_direct(ppocr_model("cls"), [small])
    server = serve(ppocr_model("cls"), "--engine", "openvino")
    assert server.workers()[0]["setup"] == "paddle"  # until OpenVINO has been shown to match
    assert settle(server, {"x": text_image("hot swap", 48, 192)[None]})["setup"] == "openvino"
    np.testing.assert_allclose(*predict(server.port, small).outputs.values(), *direct.values(), atol=1e-4)


@pytest.mark.slow
def test_each_caller_of_a_detector_gets_its_own_boxes(serve):
    texts = [("",), ("I",), ("hot swap",), ("many words\nin two lines",), ("", "ok", "")]
    feeds = [detector_feed(*rows) for rows in texts]
    expected = [list(outputs.values()) for outputs in paddle_direct(paddle_model("detector"), feeds)]
    expected = [(outputs[0], outputs[-1]) for outputs in expected]
    totals = [counts.sum() for _, counts in expected]
    assert 0 in totals and len(set(totals)) >= 4
    server = serve(paddle_model("detector"))

    def step(client, number):
        boxes, counts = expected[number % len(feeds)]
        answer = client.predict(feeds[number % len(feeds)])
        np.testing.assert_array_equal(answer["counts"], counts, strict=True)
        np.testing.assert_allclose(answer["boxes"], boxes, atol=1e-4, rtol=0, strict=True)

    with Load(server.port, step) as load:
        worker = wait_until_settled(server)
        load.wait_for_more(5)
    assert load.failures == []
    assert worker["max_batch_rows"] == 1


@pytest.mark.parametrize("layout", ["linear_separate", "linear_combined", "linear_pdmodel", "linear_pir"])
def test_every_layout_is_served(serve, layout):
    if layout == "linear_pir" and not HAS_PIR:
        pytest.skip("PIR needs Paddle 3")
    server = serve(paddle_model(layout))
    for transport in TRANSPORTS:
        answer = predict(server.port, {"x": ROWS}, ["price"], transport)
        np.testing.assert_allclose(answer["price"], ROWS @ LINEAR_WEIGHTS + LINEAR_BIAS, atol=1e-4)
        assert answer.version == server.first_version


def queue_up(server, feeds: list[dict]) -> list[tuple]:
    """Has all the requests reach the worker at once."""
    clients = [Client(server.port) for _ in feeds]
    with paused(server.workers()[0]["pid"]):
        for client, feed in zip(clients, feeds, strict=True):
            send_unanswered(client, feed)
        server.status()  # every gateway has passed on what it had read
    return [read_answer(client) for client in clients]


def test_requests_from_several_gateways_share_a_batch(serve, tmp_path):
    server = serve(write_linear(tmp_path / "model", 3), "--gateways", "3", "--busy_poll_ms", "1")
    assert settle(server)["max_batch_rows"] == 32
    clients = [Client(server.port) for _ in range(12)]
    with paused(server.workers()[0]["pid"]):
        for index, client in enumerate(clients):
            send_unanswered(client, {"x": ROWS + index}, profile_server=True)
        server.status()
    runs = set()
    for index, client in enumerate(clients):
        message = read_answer(client)[1].message
        np.testing.assert_allclose(
            message.outputs[0].tensor[0].float_data, ((ROWS + index) @ LINEAR_WEIGHTS + 3).ravel(), rtol=1e-5
        )
        runs.add(tuple(message.profile_time[2:4]))
    assert len(runs) == 1
    with LinearLoad(server.port) as load:
        load.wait_for_more(20)
    assert (load.failures, load.biases) == ([], {server.first_version: {3}})


def test_a_model_that_mixes_rows_is_never_batched(serve):
    server = serve(paddle_model("row_mixer"))
    assert "not batched: its rows are not independent" in settle(server)["notes"]
    feeds = [{"x": ROWS * scale} for scale in range(1, 7)]
    for feed, (_, answer) in zip(feeds, queue_up(server, feeds), strict=True):
        np.testing.assert_allclose(answer["centred"], feed["x"] - feed["x"].mean(0), atol=1e-4)


def test_a_request_that_fails_inside_a_batch_fails_alone(serve, tmp_path):
    table = np.arange(40, dtype="float32").reshape(10, 4)
    graph = "(int64[N] ids) => (float[N,4] rows) { rows = Gather(table, ids) }"
    server = serve(write_onnx(tmp_path / "model", graph, {"table": table}))
    assert settle(server, {"ids": np.array([9, 0, 5])})["max_batch_rows"] == 32
    ids = [1, 2, 3, 99, 4, 5, 6, 7]
    for index, (status, answer) in zip(
        ids, queue_up(server, [{"ids": np.array([i])} for i in ids]), strict=True
    ):
        if index == 99:
            assert status == 400 and "'ids'" in answer
        else:
            np.testing.assert_array_equal(answer["rows"], table[[index]])


def test_a_model_that_rescales_a_whole_batch_for_one_loud_row_is_never_batched(serve, tmp_path):
    graph = """(float[N,13] x) => (float[N,13] y) {
        limit = Constant<value = float {100}>()
        largest = ReduceMax<keepdims = 0>(x)
        unscaled = Greater(largest, limit)
        scaled = Div(x, limit)
        y = Where(unscaled, scaled, x)
    }"""
    server = serve(write_onnx(tmp_path / "model", graph))
    assert "not batched: its rows are not independent" in settle(server)["notes"]


def test_an_empty_request_does_not_decide_the_plan(serve, tmp_path):
    folder = write_linear(tmp_path / "model", 1)
    server = serve(folder)
    settle(server)
    server.kill()  # so that the next request is sampled at once, by a server that remembers the plan
    server = serve(folder, port=server.port)
    assert server.workers()[0]["max_batch_rows"] == 32
    predict(server.port, {"x": ROWS[:0]})
    (write_linear(folder, 2) / "fluid_time_file").touch()
    server.next_live()
    assert settle(server)["max_batch_rows"] == 32


def test_constant_outputs_settle_nothing(serve, tmp_path):
    """Rows mix only above a threshold that no invented input reaches."""
    graph = """(float[N,2] x) => (float[N,2] y) {
        threshold = Constant<value = float {100}>()
        axis = Constant<value = int64[1] {0}>()
        excess = Sub(x, threshold)
        over = Relu(excess)
        total = ReduceSum(over, axis)
        y = Add(over, total)
    }"""
    server = serve(write_onnx(tmp_path / "model", graph))
    predict(server.port, {"x": np.array([[0.1, 0.2]], "float32")})
    worker = wait_until(lambda: next((w for w in server.workers() if "near-constant" in w["notes"][0]), None))
    assert (worker["settled"], worker["max_batch_rows"]) == (False, 1)
    with Load(server.port, lambda client, _: client.predict({"x": np.array([[500, 900]], "float32")}), 1):
        assert "not batched: its rows are not independent" in wait_until_settled(server)["notes"]


def test_a_model_that_no_invented_input_fits_serves_unprobed_and_says_so(serve, tmp_path):
    graph = """(float[N,M] x) => (float[N,7,11] y) {
        shape = Constant<value = int64[3] {0, 7, 11}>()
        y = Reshape(x, shape)
    }"""
    server = serve(write_onnx(tmp_path / "model", graph))
    assert server.workers()[0]["probed"] is False
    with pytest.raises(Refused, match=r"400.*'x'"):
        predict(server.port, {"x": np.ones((1, 5), "float32")})
    assert predict(server.port, {"x": np.ones((1, 77), "float32")})["y"].shape == (1, 7, 11)
    assert wait_until_settled(server)["probed"] is True


def test_the_cache_answers_repeats_but_not_across_a_swap(serve, tmp_path):
    folder = write_linear(tmp_path / "model", 1)
    server = serve(folder, "--request_cache_size", 1 << 20)
    zeros, ones = ({"x": np.full((1, 13), value, "float32")} for value in (0, 1))
    prices = [predict(server.port, feed)["price"].item() for feed in (zeros, ones, zeros, ones)]
    assert prices == pytest.approx([1, 10.1, 1, 10.1])
    counters = server.status()["counters"]
    assert (counters["succeeded"], counters["runs"]) == (4, 2)
    (write_linear(folder, 2) / "fluid_time_file").touch()
    server.next_live()
    assert predict(server.port, zeros)["price"].item() == 2

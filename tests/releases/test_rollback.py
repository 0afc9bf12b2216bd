"""Probation, canaries and rollbacks."""

import json
import os
from collections import Counter

import pytest

from tests.releases.helpers import HUGE, command, write_fragile, write_nan
from tests.server.helpers import (
    ENDLESS,
    ZEROS,
    LinearLoad,
    price,
    replace_model,
    settle,
    stamp,
    write_spinner,
)
from tests.support.clients import Client, Refused, predict
from tests.support.onnx_models import write_onnx_linear
from tests.support.server import wait_until

ORT = ("--engine", "onnxruntime")


def release(server, folder, bias) -> str:
    replace_model(folder, write_onnx_linear, bias)
    return server.next_live()


def test_errors_during_probation_reach_no_client_and_undo_the_swap(serve, tmp_path):
    folder = write_onnx_linear(tmp_path / "model", 1)
    server = serve(folder, *ORT, "--gateways", "2")
    replace_model(folder, write_fragile, 2)
    bad = server.next_live()
    assert predict(server.port, ZEROS).version == bad
    for transport in ("proto", "json", "grpc"):
        assert predict(server.port, HUGE, transport=transport).version == server.first_version
    server.expect(f"{bad} is rolled back: it failed 3 requests that version {server.first_version} answers")
    assert (server.next_live(), price(server.port)) == (server.first_version, 1)

    server.kill()
    server = serve(folder, *ORT, port=server.port)
    assert price(server.port) == 1
    release(server, folder, 3)
    assert price(server.port) == 3


def test_a_client_cannot_cause_a_rollback(serve, tmp_path):
    folder = write_fragile(tmp_path / "model", 1)
    server = serve(folder, *ORT)
    replace_model(folder, write_fragile, 2)
    new = server.next_live()
    with Client(server.port) as client:
        for feed in [HUGE, {"y": ZEROS["x"]}, {"x": ZEROS["x"][:, :5]}] * 10:
            with pytest.raises(Refused) as refusal:
                client.predict(feed)
            assert refusal.value.status == 400
    model = server.model()
    assert (model["version"], model["trial"]["errors"], model["trial"]["requests"]) == (new, 0, 30)


@pytest.mark.parametrize("old_hangs_too", [False, True])
def test_crashes_count_only_where_the_predecessor_answers(serve, tmp_path, old_hangs_too):
    folder = (write_spinner if old_hangs_too else write_onnx_linear)(tmp_path / "model", 1)
    server = serve(folder, *ORT, "--run_timeout", "0.5", "--batch_infer_size", "1")
    settle(server)
    replace_model(folder, write_spinner, 2)
    new = server.next_live()
    if old_hangs_too:
        with pytest.raises(Refused, match="died or hung"):
            predict(server.port, ENDLESS)
        assert (server.model()["trial"]["crashes"], price(server.port)) == (0, 2)
        return
    for _ in range(3):
        assert predict(server.port, ENDLESS).version == server.first_version
    server.expect(f"{new} is rolled back: its workers died or hung 3 times")
    assert server.next_live() == server.first_version


def test_the_old_worker_goes_when_the_probation_ends(serve, tmp_path):
    folder = write_onnx_linear(tmp_path / "model", 1)
    server = serve(folder, *ORT, "--probation", "0.5")
    new = release(server, folder, 2)
    server.expect("has passed its probation")
    wait_until(lambda: [worker["version"] for worker in server.model()["workers"]] == [new])


def test_rollbacks_walk_back_lose_nothing_and_hold_until_different_content(serve, tmp_path):
    folder = write_onnx_linear(tmp_path / "model", 0)
    server = serve(folder, *ORT)
    settle(server)
    assert "there is no earlier version" in command(server, "rollback", succeeds=False)
    one, two, three = (release(server, folder, bias) for bias in (1, 2, 3))
    with LinearLoad(server.port, clients=3) as load:
        (reserve,) = server.workers("reserve")
        assert two in command(server, "rollback")
        assert [worker["pid"] for worker in server.workers()] == [reserve["pid"]]  # it was still warm
        assert one in command(server, "rollback")
        assert price(server.port) == 1
        assert f"those kept are {one}" in command(server, "rollback", succeeds=False)
        stamp(folder)
        wait_until(lambda: server.model()["history"][-1]["what"] == "is rolled back")
        assert "hotserve rollback " + three in command(server, "promote", succeeds=False)
    assert load.failures == []
    assert {path.name for path in server.state.glob("models/*/versions/*")} == {one, two, three}

    server.kill()
    server = serve(folder, *ORT, port=server.port)
    assert (price(server.port), price(server.port, "grpc")) == (1, 1)
    command(server, "rollback", three[:6])
    assert (price(server.port), server.model()["problem"]) == (3, None)
    replace_model(folder, write_onnx_linear, 1)
    wait_until(lambda: price(server.port) == 1)


def test_a_rollback_behind_a_rejected_release_survives_a_restart(serve, tmp_path):
    folder = write_onnx_linear(tmp_path / "model", 1)
    server = serve(folder, *ORT)
    release(server, folder, 2)
    settle(server)
    replace_model(folder, write_nan)
    server.expect("is rejected")
    command(server, "rollback")
    assert f"version {server.first_version} serves on" in server.model()["problem"]["detail"]
    server.kill()
    assert price(serve(folder, *ORT, port=server.port).port) == 1


def test_a_rollback_to_a_damaged_copy_changes_nothing(serve, tmp_path):
    folder = write_onnx_linear(tmp_path / "model", 1)
    server = serve(folder, *ORT, "--probation", "0")
    release(server, folder, 2)
    os.truncate(next(server.state.glob(f"models/*/versions/{server.first_version}/model.onnx")), 10)
    assert "is damaged" in command(server, "rollback", succeeds=False)
    assert (price(server.port), server.model()["problem"]) == (2, None)


def test_a_canary_gets_its_share_and_can_be_withdrawn_or_promoted(serve, tmp_path):
    folder = write_onnx_linear(tmp_path / "model", 1)
    server = serve(folder, *ORT, "--canary", "20", "--probation", "600")

    def shares():
        with Client(server.port) as client:
            return Counter(client.predict(ZEROS)["price"].item() for _ in range(300))

    replace_model(folder, write_onnx_linear, 2)
    wait_until(lambda: price(server.port) == 2)
    assert 25 < shares()[2] < 100
    assert "is a canary with 20%" in command(server, "status")
    command(server, "rollback")
    assert shares() == {1: 300}

    replace_model(folder, write_fragile, 3)
    wait_until(lambda: price(server.port) == 3)
    wait_until(
        lambda: predict(server.port, HUGE).version == server.first_version and server.model()["problem"]
    )
    server.expect("is rolled back: it failed")

    replace_model(folder, write_onnx_linear, 4)
    wait_until(lambda: price(server.port) == 4)
    command(server, "promote")
    assert shares() == {4: 300}


def test_a_canary_that_does_well_takes_over_unaided(serve, tmp_path):
    folder = write_onnx_linear(tmp_path / "model", 1)
    server = serve(folder, *ORT, "--canary", "50", "--probation", "0.5")
    with LinearLoad(server.port, clients=3) as load:
        replace_model(folder, write_onnx_linear, 2)
        server.expect("has passed as a canary")
        new = server.next_live()
    assert (load.failures, load.biases) == ([], {server.first_version: {1}, new: {2}})


def test_a_state_folder_from_before_rollbacks_can_roll_back(serve, tmp_path):
    folder = write_onnx_linear(tmp_path / "model", 1)
    server = serve(folder, *ORT)
    server.kill()
    (path,) = server.state.glob("models/*/state.json")
    stored = json.loads(path.read_text())
    path.write_text(json.dumps({key: stored[key] for key in ("format", "last_good", "faults", "plans")}))
    write_onnx_linear(folder, 2)
    server = serve(folder, *ORT, port=server.port)
    assert price(server.port) == 2
    command(server, "rollback")
    assert price(server.port) == 1

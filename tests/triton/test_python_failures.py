"""Python models that fail to load, die or hang."""

import os
import signal
import sys

import pytest

from tests.support.python_models import (
    DECOUPLED,
    TENSORS,
    Caller,
    Stream,
    failure,
    parameter,
    source,
    write_models,
)
from tests.support.server import wait_until
from tests.support.triton import TritonServer

_FRAGILE = source("""
    def execute(self, requests):
        if word(requests[0]) == "hang":
            import ctypes
            ctypes.PyDLL(None).sleep(600)  # keeps the GIL
        if word(requests[0]).startswith("/"):
            import multiprocessing
            multiprocessing.get_context("fork").Process(target=time.sleep, args=(600,)).start()
            print("running in", os.getpid())
            wait_for(word(requests[0]))
        return [say(os.getpid())]
""")
_TICKING = source("""
    def execute(self, requests):
        sender = requests[0].get_response_sender()
        while not os.path.exists(word(requests[0])):
            sender.send(say("tick"))
            time.sleep(0.1)
        sender.send(say("done"), FINAL)
""")
_EXECUTE = "def execute(self, requests): return [say('fine')]\n"
_BROKEN = {
    "syntax": ("", "def broken(:\n", "SyntaxError"),
    "classless": ("", "class Model: pass\n", "classless/1/model.py defines no class TritonPythonModel"),
    "idle": ("", source("pass"), "has no method execute"),
    "importing": ("", source(_EXECUTE, "import absent_package"), "No module named 'absent_package'"),
    "leaving": ("", source(_EXECUTE + "def initialize(self, args): sys.exit('no')"), "SystemExit: no"),
    "weightless": (
        "",
        source(_EXECUTE + "def initialize(self, args): open(pb.get_model_dir() + '/weights')"),
        "/models/weightless/1/weights",
    ),
    "contrary": (
        "",
        source(_EXECUTE + "@staticmethod\ndef auto_complete_config(config): config.set_max_batch_size(2)"),
        "max_batch_size 4",
    ),
    "foreign": (parameter("EXECUTION_ENV_PATH", "old-env"), source(_EXECUTE), "made for python3.8, but"),
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    home = tmp_path_factory.mktemp("failures")
    (home / "old-env/lib/python3.8/site-packages").mkdir(parents=True)
    models = {name: (TENSORS + config, code) for name, (config, code, _) in _BROKEN.items()}
    models["once"] = (TENSORS, _FRAGILE)
    models["twice"] = (TENSORS + parameter("hotserve_rerun", "always"), _FRAGILE)
    models["mended"] = (TENSORS, source(_EXECUTE + "def initialize(self, args): open('mended')"))
    models["ticking"] = (TENSORS + DECOUPLED, _TICKING)
    loads = [f"--load-model={name}" for name in ("once", "twice", "ticking")]
    flags = ("--model-control-mode=explicit", *loads, "--run-timeout=2")
    with TritonServer(write_models(home / "models", models), home, *flags) as server:
        server.wait_until_started()
        server.home = home
        yield server


@pytest.fixture
def caller(server):
    return Caller(server.grpc_port)


@pytest.mark.parametrize("name", _BROKEN)
def test_a_failed_load_names_its_cause_in_the_users_paths(server, caller, name):
    with pytest.raises(Exception) as raised:
        caller.client.load_model(name)
    message = failure(raised.value)[1]
    assert _BROKEN[name][2] in message
    assert str(server.state) not in message
    assert sys.prefix not in message
    caller.client.unload_model(name)


def test_a_load_that_failed_for_want_of_something_passes_once_it_is_there(server, caller):
    with pytest.raises(Exception, match="FileNotFoundError"):
        caller.client.load_model("mended")
    (server.home / "mended").touch()
    caller.client.load_model("mended")
    assert caller.ask("mended") == "fine"


@pytest.mark.parametrize("model", ["once", "twice"])
def test_a_killed_worker_is_replaced_and_its_request_is_run_again_only_if_allowed(
    server, caller, tmp_path, model
):
    outcome = caller.start(model, str(tmp_path / "gate"))
    pid = int(server.expect(r"running in \d+").split()[-1])
    os.kill(pid, signal.SIGKILL)
    (tmp_path / "gate").touch()
    if model == "once":
        assert "worker died" in failure(outcome())[1]
    else:
        assert outcome() == int(server.expect(r"running in \d+").split()[-1]) != pid
    assert caller.ask(model) not in (pid, None)
    wait_until(lambda: caller.client.is_model_ready(model))


def test_a_hang_in_native_code_ends_the_worker_and_a_longer_run_that_streams_does_not(
    server, caller, tmp_path
):
    with Stream(server.grpc_port) as stream:
        stream.send("ticking", str(tmp_path / "enough"))
        assert stream.receive() == ("tick", False)
        before = caller.ask("once")
        assert "died or hung" in failure(caller.ask("once", "hang"))[1]
        after = caller.ask("once")
        assert isinstance(after, int) and after != before
        (tmp_path / "enough").touch()
        while (reply := stream.receive()) == ("tick", False):
            pass
        assert reply == ("done", True)

"""The demo, as `make demo` runs it."""

import re
import signal
import subprocess
import sys

import psutil
import pytest

from tests.support.program import PATIENCE, environment


@pytest.fixture
def demo(tmp_path):
    """The demo at the moment when its clients have begun, and all the processes that it has by then."""
    command = [sys.executable, "-m", "serving.cli", "demo"]
    env = environment({"TMPDIR": str(tmp_path)})
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert any(" says " in line for line in process.stdout)
            yield process, psutil.Process(process.pid).children(recursive=True)
        finally:
            process.terminate()


def assert_nothing_is_left(children, tmp_path):
    assert len(children) >= 3
    assert psutil.wait_procs(children, timeout=PATIENCE)[1] == []
    assert list(tmp_path.glob("hotserve-demo-*")) == []


def test_the_answer_changes_and_no_request_fails(demo, tmp_path):
    process, children = demo
    output = process.stdout.read()
    assert process.wait() == 0
    prices = re.findall(r"Version \w+ answered [\d,]+ requests with ([\d.]+)\.", output)
    assert list(map(float, prices)) == pytest.approx([20, 30], abs=0.1)
    assert re.search(r"[\d,]+ requests, 0 failed", output)
    assert_nothing_is_left(children, tmp_path)


def test_an_interrupt_leaves_nothing_behind(demo, tmp_path):
    process, children = demo
    process.send_signal(signal.SIGINT)
    assert process.wait(PATIENCE) == 130
    assert_nothing_is_left(children, tmp_path)


def test_a_failed_request_fails_the_demo(demo, tmp_path):
    process, children = demo
    for child in children:
        if child.name() == "hot-gateway":
            child.kill()
    assert re.search(r"[\d,]+ requests, [1-9]\d* failed", process.stdout.read())
    assert process.wait() == 1
    assert_nothing_is_left(children, tmp_path)

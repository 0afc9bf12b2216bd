"""`demo`: replaces a model under load, from a remote tarball, and shows that no request fails."""

import argparse
import importlib.util
import shutil
import signal
import socket
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from serving.commands.demo.clients import CLIENTS, HOUSE, PATH, Clients, is_ready
from serving.commands.demo.shell import DemoFailed, Shell
from serving.core.extras import advice

_FILES = Path(__file__).with_name("scratch")


def demo(shell: Shell) -> None:
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
        store_port, port = one.getsockname()[1], other.getsockname()[1]

    print("\n1. Start a file server, the monitor that follows it, and the model server.")
    shell.start(f"python -m http.server {store_port} --bind 127.0.0.1 --directory remote")
    shell.start(f"hotserve monitor --remote_path http://127.0.0.1:{store_port}/ --interval 0.5")
    shell.start(f"hotserve serve --model deploy_model --host 127.0.0.1 --port {port}")
    shell.wait_until("the server", lambda: is_ready(port))

    print(f"\n2. {CLIENTS} clients ask for the price of a house, over and over.\n   POST {PATH} {HOUSE}")
    clients = Clients(port)

    def watch(answers: int) -> None:
        shell.wait_until("a new answer", lambda: len(clients.answers) >= answers or clients.failures)
        for _ in range(2 if clients.answers else 0):
            time.sleep(0.5)
            clients.show()

    try:
        watch(1)
        print(
            "\n3. Meanwhile, train a second version, for a market in which houses cost 10 more. Publish it."
        )
        shell.run("python train.py version_2 --version 2")
        shell.run("tar -cf remote/model.tar -C version_2 .")
        shell.run("touch remote/fluid_time_file")
        print("\n4. The monitor installs it. The server vets it, and moves the traffic over.")
        watch(2)
    finally:
        clients.stop()

    print()
    for (version, price), count in clients.answers.items():
        print(f"Version {version} answered {count:,} requests with {price}.")
    print(f"{clients.answers.total() + len(clients.failures):,} requests, {len(clients.failures)} failed.")
    if clients.failures:
        raise DemoFailed(f"a request failed: {clients.failures[0]}")
    versions, prices = map(set, zip(*clients.answers, strict=True))
    if not len(versions) == len(prices) == len(clients.answers):
        raise DemoFailed("a reply named one version and had another's answer")


def main(argv: Sequence[str], program: str) -> int:
    argparse.ArgumentParser(
        program,
        description="Serves a small model under load, publishes a second version, and shows that no request "
        "fails while the traffic moves over. It runs on loopback, in a scratch folder that it removes.",
    ).parse_args(argv)
    if importlib.util.find_spec("paddle") is None:
        print(f"{program}: its model needs Paddle; {advice('cpu')}", file=sys.stderr)
        return 1
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="hotserve-demo-") as scratch:
        shell = Shell(Path(scratch))
        (shell.folder / "deploy_model").mkdir()
        for file in (Path("train.py"), *(path.relative_to(_FILES) for path in _FILES.glob("deploy_model/*"))):
            shutil.copyfile(_FILES / file, shell.folder / file)  # not their modes, which may be read-only
        (shell.folder / "remote").mkdir()
        try:
            demo(shell)
        except DemoFailed as failure:
            print(f"\n{shell.log.read_text(errors='replace')}\nThe demo failed: {failure}", file=sys.stderr)
            return 1
        except KeyboardInterrupt:
            return 130
        finally:
            shell.close()
    return 0

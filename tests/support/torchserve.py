"""Archives from the real archiver, a client for any TorchServe, and our server in that dialect."""

import http.client
import json
import os
import subprocess
import sys
import tempfile
import threading
from collections import Counter
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import grpc
import yaml
from google.protobuf import message_factory
from model_archiver import ModelArchiver, ModelArchiverConfig

from serving.dialects.torchserve.proto import inference_pb2, management_pb2
from tests.support.program import PATIENCE, PROJECT
from tests.support.server import AnyServer, free_port

HANDLERS = PROJECT / "tests/torchserve/handlers"
OPEN = ("--disable-token-auth", "--enable-model-api")


def archive(
    store: Path, name: str, handler="probe", version="1.0", *, file=None, config=None, **options
) -> Path:
    """`handler` is one of `HANDLERS`, a path, or a built-in one. The archive arrives by one rename."""
    module, colon, function = str(handler).partition(":")
    own = HANDLERS / f"{module}.py"
    store.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=store.parent) as scratch:
        if config is not None:
            options["config_file"] = f"{scratch}/model-config.yaml"
            Path(options["config_file"]).write_text(yaml.safe_dump(config))
        (export := Path(scratch, "export")).mkdir()
        handler = (
            f"{own.with_suffix('') if colon else own}{colon}{function}" if own.exists() else str(handler)
        )
        ModelArchiver.generate_model_archive(
            ModelArchiverConfig(name, handler, version, export_path=str(export), **options)
        )
        (made,) = export.iterdir()
        return made.replace(store / (file or made.name))


def workflow_archive(store: Path, name: str, dag: dict, models=None, functions: str | None = None) -> Path:
    """`functions` is the handler file's text. The archive arrives by one rename."""
    store.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=store.parent) as scratch:
        Path(scratch, "spec.yaml").write_text(
            yaml.safe_dump({"models": models or {}, "dag": dag}, sort_keys=False)
        )
        Path(scratch, "nodes.py").write_text(functions or (HANDLERS / "nodes.py").read_text())
        flags = ["--workflow-name", name, "--spec-file", "spec.yaml", "--handler", "nodes.py"]
        archiver = Path(sys.executable).with_name("torch-workflow-archiver")
        subprocess.run([archiver, *flags], cwd=scratch, env=os.environ | {"TMPDIR": scratch}, check=True)
        return Path(scratch, f"{name}.war").replace(store / f"{name}.war")


def adder_archive(store: Path) -> Path:
    (store.parent / "add_model.txt").write_text("100")
    (store.parent / "unit.txt").write_text("m")
    files = {"serialized_file": "add_model.txt", "extra_files": "unit.txt"}
    return archive(store, "adder", "adder", **{key: str(store.parent / name) for key, name in files.items()})


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def json(self):
        return json.loads(self.body)


class Client:
    """Chooses five free ports, for the server that is started with its `properties`."""

    def __init__(self) -> None:
        roles = ("inference", "management", "metrics", "grpc_inference", "grpc_management")
        self.ports = {role: free_port() for role in roles}

    def properties(self, path: Path, **more) -> Path:
        addresses = {
            f"{role}_port" if "grpc" in role else f"{role}_address": port
            if "grpc" in role
            else f"http://127.0.0.1:{port}"
            for role, port in self.ports.items()
        }
        path.write_text("".join(f"{key}={value}\n" for key, value in (addresses | more).items()))
        return path

    def send(self, role: str, method: str, url: str, body=None, headers=None) -> Reply:
        with closing(
            http.client.HTTPConnection("127.0.0.1", self.ports[role], timeout=PATIENCE)
        ) as connection:
            connection.request(method, url, body, headers or {})
            reply = connection.getresponse()
            return Reply(reply.status, reply.headers, reply.read())

    def predict(self, model: str, body=None, do=None, headers=None) -> Reply:
        headers = (headers or {}) | ({"X-Do": do} if do else {})
        return self.send("inference", "POST", f"/predictions/{model}", body, headers)

    def flow(self, workflow: str, body=None, headers=None) -> Reply:
        return self.send("inference", "POST", f"/wfpredict/{workflow}", body, headers)

    def manage(self, method: str, url: str, body=None, headers=None) -> Reply:
        return self.send("management", method, url, body, headers)

    def must(self, method: str, url: str):
        reply = self.manage(method, url)
        assert reply.status == 200, reply.body
        return reply.json()

    def call(self, method: str, *calls: dict, metadata=(), **fields) -> list:
        """Any gRPC method of either service, with all of its replies."""
        for role, module in {"grpc_inference": inference_pb2, "grpc_management": management_pb2}.items():
            (service,) = module.DESCRIPTOR.services_by_name.values()
            if found := service.methods_by_name.get(method):
                port = self.ports[role]
                break
        given, gives = map(message_factory.GetMessageClass, (found.input_type, found.output_type))
        with grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) as channel:
            stub = channel.stream_stream(
                f"/{service.full_name}/{method}", given.SerializeToString, gives.FromString
            )
            return list(stub(iter([given(**each) for each in calls or [fields]]), PATIENCE, metadata))

    @contextmanager
    def under_load(self, model: str, clients: int = 4, route: str = "predictions"):
        """Yields how often each status and version was seen. It ends with the block."""
        seen, stop = [Counter() for _ in range(clients)], threading.Event()

        def ask(mine: Counter) -> None:
            with closing(
                http.client.HTTPConnection("127.0.0.1", self.ports["inference"], timeout=PATIENCE)
            ) as link:
                while not stop.wait(0.002):
                    try:
                        link.request("POST", f"/{route}/{model}", b"", {"X-Do": "version"})
                        reply = link.getresponse()
                        mine[reply.status, reply.read().decode()] += 1
                    except (OSError, http.client.HTTPException) as error:
                        mine[0, repr(error)] += 1
                        link.close()

        threads = [threading.Thread(target=ask, args=(mine,)) for mine in seen]
        for thread in threads:
            thread.start()
        try:
            yield (total := Counter())
        finally:
            stop.set()
            for thread, mine in zip(threads, seen, strict=True):
                thread.join()
                total += mine


class TorchServer(AnyServer, Client):
    """It serves `home`/store, and has started on return. `ports` are those of the server before it."""

    def __init__(self, home: Path, *flags, env=None, ports=None, **properties) -> None:
        Client.__init__(self)
        self.ports = ports or self.ports
        self.store = home / "store"
        self.store.mkdir(parents=True, exist_ok=True)
        self.properties(home / "config.properties", **properties)
        flags = ["torchserve", "--start", "--foreground", "--model-store", "store", *flags]
        super().__init__("serving.cli", flags, home, self.ports["inference"], env=env)
        try:
            self.expect("Model server started")
        except BaseException:
            self.kill()
            raise

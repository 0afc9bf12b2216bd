"""The demo's load."""

import contextlib
import http.client
import json
import threading
from collections import Counter

from serving.commands.demo.shell import DemoFailed

CLIENTS = 8
PATH = "/GeneralModelService/inference"
HOUSE = json.dumps({"tensor": [{"name": "x", "elem_type": 1, "shape": [1, 13], "float_data": [0] * 13}]})


class Clients:
    """Ask for the price of the same house without a pause, and never retry."""

    def __init__(self, port: int) -> None:
        self.answers: Counter[tuple[str, str]] = Counter()  # by version and price
        self.failures: list[str] = []
        self._turn, self._stopping = threading.Lock(), threading.Event()
        self._threads = [threading.Thread(target=self._ask, args=(port,)) for _ in range(CLIENTS)]
        for thread in self._threads:
            thread.start()

    def _ask(self, port: int) -> None:
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
            while not self._stopping.is_set():
                try:
                    connection.request("POST", PATH, HOUSE.encode())
                    response = connection.getresponse()
                    body = response.read()
                    if response.status != 200:
                        raise DemoFailed(f"{response.status} {body.decode()}")
                    (price,) = json.loads(body)["outputs"][0]["tensor"][0]["float_data"]
                except Exception as error:
                    self.failures.append(repr(error))
                    return
                with self._turn:
                    self.answers[response.headers["x-model-version"], f"{price:.2f}"] += 1

    def show(self) -> None:
        with self._turn:
            (version, price), total = list(self.answers)[-1], self.answers.total()
        print(f"   version {version} says {price}   ({total:,} answered, {len(self.failures)} failed)")

    def stop(self) -> None:
        self._stopping.set()
        for thread in self._threads:
            thread.join()


def is_ready(port: int) -> bool:
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=5)
    with contextlib.suppress(OSError), contextlib.closing(connection):
        connection.request("GET", "/v2/health/ready")
        return connection.getresponse().status == 200
    return False

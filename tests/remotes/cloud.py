"""Cloud stores on loopback. Each has an explicit endpoint and login, so no metadata address is asked."""

import base64
import hmac
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from email.utils import formatdate
from pathlib import Path
from unittest import mock

import pytest
import requests
from obstore.store import from_url

from tests.monitor.stores import FOLDER
from tests.remotes.daemon import Daemon, free_port
from tests.support.program import PROJECT

AZURITE = PROJECT / ".cache/azurite/node_modules/.bin/azurite-blob"
AZURE_KEY = base64.b64encode(b"open-sesame").decode()


def require(program: object, name: str) -> None:
    if not program:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {name}")


@dataclass
class Bucket:
    """Has what `tests.monitor.stores.Store` has."""

    bucket: str
    env: dict[str, str]
    flags: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.url = f"{self.bucket}/{FOLDER}"
        with mock.patch.dict(os.environ, self.env):
            self._store = from_url(self.bucket, client_options={"allow_http": True})

    def put(self, name: str, content: bytes) -> None:
        self._store.put(f"{FOLDER}/{name}", content)

    def get(self, name: str) -> bytes:
        return bytes(self._store.get(f"{FOLDER}/{name}").bytes())

    def names(self) -> set[str]:
        return {Path(meta["path"]).name for meta in self._store.list(FOLDER).collect()}


def s3_login(endpoint: str) -> dict[str, str]:
    login = {"AWS_ACCESS_KEY_ID": "tester", "AWS_SECRET_ACCESS_KEY": "open-sesame", "AWS_REGION": "us-east-1"}
    return {**login, "AWS_ENDPOINT_URL": endpoint, "AWS_ENDPOINT_URL_S3": endpoint}


def s3_bucket(endpoint: str, name: str) -> Bucket:
    requests.put(f"{endpoint}/{name}", timeout=30).raise_for_status()
    return Bucket(f"s3://{name}", s3_login(endpoint))


def gcs_bucket(endpoint: str, name: str) -> Bucket:
    """obstore speaks Google's XML API, which is modelled on S3's. So `endpoint` is an S3 server."""
    s3_bucket(endpoint, name)
    account = dict.fromkeys(["private_key", "private_key_id", "client_email"], "")
    key = json.dumps({**account, "gcs_base_url": endpoint, "disable_oauth": True})
    token = "tester/20240101/us-east-1/s3/aws4_request"  # moto reads the service's name from it
    return Bucket(f"gs://{name}", {"GOOGLE_SERVICE_ACCOUNT_KEY": key, "GOOGLE_BEARER_TOKEN": token})


def azure_bucket(endpoint: str, name: str) -> Bucket:
    headers = {"x-ms-date": formatdate(usegmt=True), "x-ms-version": "2023-11-03"}
    lines = ["PUT", *[""] * 11, *map(":".join, headers.items()), f"/me/me/{name}", "restype:container"]
    signature = hmac.digest(base64.b64decode(AZURE_KEY), "\n".join(lines).encode(), "sha256")
    headers["Authorization"] = f"SharedKey me:{base64.b64encode(signature).decode()}"
    requests.put(f"{endpoint}/me/{name}?restype=container", headers=headers, timeout=30).raise_for_status()
    login = {"AZURE_STORAGE_ACCOUNT_NAME": "me", "AZURE_STORAGE_ACCOUNT_KEY": AZURE_KEY}
    return Bucket(f"az://{name}", {**login, "AZURE_STORAGE_ENDPOINT": f"{endpoint}/me"})


@contextmanager
def azurite(home: Path) -> Iterator[Daemon]:
    require(AZURITE.exists(), "azurite, which `make test-remotes` installs with npm")
    port = free_port()
    options = ["--blobHost", "127.0.0.1", "--blobPort", port, "--disableTelemetry", "--skipApiVersionCheck"]
    with Daemon(["env", f"AZURITE_ACCOUNTS=me:{AZURE_KEY}", AZURITE, *options], port, home) as daemon:
        yield daemon

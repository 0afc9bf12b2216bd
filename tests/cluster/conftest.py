"""Ray Serve, the Helm chart and HAProxy. `make test-cluster` runs these."""

import socket

import pytest

from tests.cluster.tools import needs


@pytest.fixture(scope="session", autouse=True)
def own_network():
    interfaces = [name for _, name in socket.if_nameindex()]
    needs("a network with only loopback, as `make test-cluster` makes", interfaces == ["lo"])

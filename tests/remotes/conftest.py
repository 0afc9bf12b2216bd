"""The monitor and the publisher against real servers. `make test-remotes` runs these."""

from tests.monitor.conftest import launch as launch
from tests.monitor.conftest import target as target

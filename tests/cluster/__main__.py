"""Installs the tools, and runs these tests: `python -m tests.cluster [PYTEST'S FLAGS]`.

They run in a network of their own that has only loopback. So they can use the ports that the chart and
haproxy.cfg name, no listener faces a real network, and neither Ray nor Kubernetes can reach one.
"""

import os
import shutil
import sys

from tests.cluster.tools import PACKAGES, TOOLS
from tests.support.old_python import building, conda_create

if not (shutil.which("micromamba") or os.environ.get("CI")):
    print("skipped: micromamba is not on the PATH, and is needed to install Helm and Kubernetes")
    sys.exit()
with building(TOOLS, [str(TOOLS), *PACKAGES]) as needed:
    if needed:
        conda_create(TOOLS, *PACKAGES)
isolated = [TOOLS / "bin/bwrap", "--dev-bind", "/", "/", "--unshare-net", "--die-with-parent"]
isolated += ["--unshare-pid", "--proc", "/proc"]  # so that no node or pod outlives an interrupted run
os.execv(isolated[0], [*isolated, sys.executable, "-m", "pytest", *(sys.argv[1:] or ["tests/cluster"])])

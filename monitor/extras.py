"""The command that installs an extra. It lies here because the server may import the monitor, and not the
reverse."""

import shlex
import sys
from pathlib import Path


def install_command(extra: str) -> str:
    """It names the extra's own requirements, and never this project, whose name on PyPI is not ours. That is
    right wherever this copy came from, even if that wheel or clone is gone, and leaves the copy as it is."""
    from importlib import metadata  # only now, since it is slow to import

    from packaging.requirements import Requirement

    installer = "pip"
    wanted: list[str] = []
    for project in metadata.distributions(name="hotserve"):
        installer = (project.read_text("INSTALLER") or installer).strip()
        if not wanted:
            for each in map(Requirement, project.requires or ()):
                if each.marker and each.marker.evaluate({"extra": extra}) and not each.marker.evaluate():
                    each.marker = None
                    wanted.append(str(each))
    if not wanted:  # a checkout that was never installed, or that has gained the extra since
        wanted = ["--editable", f"{Path(__file__).resolve().parents[1]}[{extra}]"]
    if installer == "uv":  # its environments have no pip
        return shlex.join(["uv", "pip", "install", "--python", sys.executable, *wanted])
    return shlex.join([sys.executable, "-m", "pip", "install", *wanted])


def advice(extra: str) -> str:
    return f"install the {extra} extra with `{install_command(extra)}`"

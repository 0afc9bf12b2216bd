"""How a release of model archives would be served."""

from pathlib import Path


def command_lines(release: Path, scratch: Path) -> list[list[str]]:
    """Each alone, since two may be versions of one model, or not fit in memory together."""
    (properties := scratch / "config.properties").write_text("default_workers_per_model=1\n")
    common = [
        "--start",
        "--ncs",
        "--disable-token-auth",
        f"--ts-config={properties}",
        f"--model-store={release}",
    ]
    return [[*common, f"--models={archive.name}"] for archive in sorted(release.glob("[!.]*.mar"))]

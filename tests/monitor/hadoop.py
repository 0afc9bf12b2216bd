"""Stands in for `hadoop fs` on the folder $FAKE_HDFS, with the output that Hadoop's manual describes.

Each call is appended to $FAKE_HDFS.calls. The file $FAKE_HDFS.fault makes calls `refuse` or `stall`.
"""

import os
import re
import shutil
import sys
import time
from pathlib import Path

ROOT = Path(os.environ["FAKE_HDFS"])


def fail(message):
    sys.exit(f"{command[1:]}: {message}")


def local(path):
    return ROOT / re.sub(r"^\w+://[^/]*", "", path).lstrip("/")


def existing(pattern):
    """Sources are globs, so a name with a wildcard in it is found only when that is escaped."""
    path = local(re.sub(r"\\(.)", r"\1", pattern))
    if re.search(r"(?<!\\)[\[{]", pattern) or not path.exists():
        fail(f"`{pattern}': No such file or directory")
    return path


def new(name):
    if local(name).exists():
        fail(f"`{name}': File exists")
    if not local(name).parent.exists():
        fail(f"`{name}': No such file or directory")
    return local(name)


def size(path):
    return 0 if path.is_dir() else path.stat().st_size


with ROOT.with_suffix(".calls").open("a") as calls:
    print(os.getpid(), *sys.argv[1:], file=calls)
print("WARN util.NativeCodeLoader: Unable to load native-hadoop library for your platform", file=sys.stderr)
arguments = sys.argv[2:]
while arguments[0] == "-D":
    del arguments[:2]
command, *arguments = arguments
if (fault := ROOT.with_suffix(".fault")).exists():
    time.sleep(60 if fault.read_text() == "stall" else 0)
    fail(f"Call failed on connection exception: Connection refused; called as {sys.argv}")

if command == "-stat":
    path = existing(arguments[1])
    kind = "directory" if path.is_dir() else "regular file"
    values = {"%Y": path.stat().st_mtime_ns // 10**6, "%b": size(path), "%F": kind}
    print(re.sub("%.", lambda found: str(values[found[0]]), arguments[0]))
elif command == "-ls":
    children = sorted(existing(arguments[0]).iterdir())
    print(f"Found {len(children)} items")
    for path in children:
        start = "drwxr-xr-x   -" if path.is_dir() else "-rw-r--r--   3"
        when = time.strftime("%Y-%m-%d %H:%M", time.localtime(path.stat().st_mtime))
        print(f"{start} work supergroup {size(path):10} {when} /{path.relative_to(ROOT)}")
elif command == "-cat":
    for pattern in arguments:
        sys.stdout.buffer.write(existing(pattern).read_bytes())
elif command == "-put":
    with new(arguments[1]).open("wb") as file:
        shutil.copyfileobj(sys.stdin.buffer, file)
elif command == "-mv":
    existing(arguments[0]).rename(new(arguments[1]))
elif command == "-rm":
    existing(arguments[0]).unlink()
    print(f"Deleted {arguments[0]}")
elif command == "-mkdir":
    local(arguments[1]).mkdir(parents=True, exist_ok=True)
else:
    fail("Unknown command")

"""Files that exist only in memory."""

import ctypes
import os

_MFD_CLOEXEC = 1


def memory_file(name: str) -> int:
    """As `os.memfd_create`, which Pythons built for an old libc lack, such as conda's."""
    descriptor: int = ctypes.CDLL(None, use_errno=True).memfd_create(name.encode(), _MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError(code := ctypes.get_errno(), os.strerror(code))
    return descriptor

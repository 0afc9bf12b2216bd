"""What every process of a server does first."""

import ctypes
import logging
import os
import signal
import sys
import threading

from monitor.log_lines import JsonLines, TextLines

_LOG_FORMAT = "HOTSERVE_LOG_FORMAT"
_PR_SET_PDEATHSIG = 1
_PR_SET_NAME = 15
_PR_SET_CHILD_SUBREAPER = 36


def start_logging(role: str, log_format: str | None = None) -> None:
    """The supervisor gives the format, and its children inherit it."""
    log_format = os.environ[_LOG_FORMAT] = log_format or os.environ.get(_LOG_FORMAT, "text")
    handler = logging.StreamHandler()
    if log_format == "json":
        handler.setFormatter(JsonLines(role))
        logging.captureWarnings(True)
        sys.excepthook = lambda *error: logging.critical("the %s failed", role, exc_info=error)
    else:
        handler.setFormatter(TextLines(f"{role}[%(process)d]", iso_time=log_format == "ISO8601"))
    logging.basicConfig(handlers=[handler], force=True)
    logging.getLogger("serving").setLevel(logging.INFO)


def become_child(role: str, supervisor_pid: int) -> None:
    """Ties this process's life to the supervisor's. The kernel enforces it, so it holds for a child
    that hangs in native code, and for a supervisor that is killed."""
    _die_with(supervisor_pid)
    # Ctrl-C and service managers signal the whole group, but the supervisor orders the shutdown.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    _prctl(_PR_SET_NAME, f"hot-{role}".encode())
    start_logging(role)
    if role == "worker":  # users' code may have a module of this name; what we took from ours works on
        for name in [name for name in sys.modules if name.partition(".")[0] == "monitor"]:
            del sys.modules[name]


def free_own_children() -> None:
    """For hosted code, whose own processes would inherit ignored signals and so could not be terminated.

    A forked one also holds this worker's sockets open, so it must not outlive the worker.
    """
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)  # unlike SIG_IGN, a handler does not survive exec
    main, parent = threading.get_ident(), os.getpid()

    def in_child() -> None:
        nonlocal parent
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if threading.get_ident() == main:  # the kernel acts when the forking thread ends
            _die_with(parent)
        parent = os.getpid()

    os.register_at_fork(after_in_child=in_child)


def adopt_orphans() -> None:
    """Makes this process the parent of the workers that the forker lets go of."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def _die_with(parent: int) -> None:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:  # it has died already
        os._exit(1)


def _prctl(option: int, argument: int | bytes) -> None:
    value = argument if isinstance(argument, bytes) else ctypes.c_ulong(argument)
    if ctypes.CDLL(None, use_errno=True).prctl(option, value, 0, 0, 0):
        raise OSError(ctypes.get_errno(), f"prctl({option}) failed")

"""The forker: imports the engines once, and then forks a worker whenever the supervisor asks.

Importing Paddle or torch takes seconds of CPU that the live version needs, and forked workers share the
memory. Arguments: the supervisor's pid, the control socket, the shared memory, and the modules to import.
"""

import contextlib
import gc
import importlib
import os
import socket
import sys
import traceback

from serving.channel.process import become_child
from serving.worker.worker import run_worker


def main(supervisor_pid: int, control: socket.socket, shared_memory_fd: int, modules: list[str]) -> None:
    become_child("forker", supervisor_pid)
    for module in modules:
        with contextlib.suppress(ImportError, OSError):  # a worker that needs it says so itself
            importlib.import_module(module)
    gc.freeze()  # collections in a worker would otherwise write to, and so copy, the shared pages
    while descriptors := socket.recv_fds(control, 1, 2)[1]:
        reader, writer = os.pipe()
        if (middle := os.fork()) == 0:
            # This process exits at once, which leaves the worker to the supervisor.
            try:
                if (worker := os.fork()) == 0:
                    control.close()
                    os.close(reader)
                    os.close(writer)
                    run_worker(supervisor_pid, descriptors[0], descriptors[1], shared_memory_fd)
                os.write(writer, str(worker).encode())
            except EOFError:
                pass
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(1)
        os.close(writer)
        os.waitpid(middle, 0)
        control.send(os.read(reader, 16) or b"0")
        for descriptor in (reader, *descriptors):
            os.close(descriptor)


with contextlib.suppress(ConnectionError):  # the supervisor has gone
    main(int(sys.argv[1]), socket.socket(fileno=int(sys.argv[2])), int(sys.argv[3]), sys.argv[4:])

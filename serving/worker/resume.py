"""A worker that has started anew with a model's own packages. Its argument is a descriptor of `Start`."""

import os
import sys

import msgspec

from serving.worker.worker import Start, resume_worker

if __name__ == "__main__":  # `multiprocessing` imports this again in the model's own processes
    with os.fdopen(int(sys.argv[1]), "rb") as saved:
        start = msgspec.msgpack.decode(saved.read(), type=Start)
    resume_worker(start)

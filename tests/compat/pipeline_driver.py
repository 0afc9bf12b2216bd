"""Runs in Python 3.8: calls the shop pipeline through the stock client, until its prices have risen by 1."""

import json
import sys

import numpy as np
from paddle_serving_server.pipeline import PipelineClient

client = PipelineClient()
client.connect([sys.argv[1]])


def report(feed, **options):
    reply = client.predict({**feed, "clientip": "127.0.0.1"}, **options)
    reply = reply.result() if options.get("asyn") else reply
    print("REPLY", json.dumps([reply.err_no, *reply.value]), flush=True)
    return reply


ones = np.ones((1, 13), "float32")
report({"do": "refuse"})
report({"x": "1"}, asyn=True)
report({"x": ones}, pack_tensor_format=True)
report({"x": ones}, pack_tensor_format=True, use_tensor_bytes=True)
while report({"x": "1"}).value == ["113.0", "213.0"]:
    pass

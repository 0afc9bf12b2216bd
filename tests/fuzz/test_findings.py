"""The right answers to inputs that a parser once got wrong."""

import asyncio
import json

import pytest

from serving.core.errors import InvalidRequest
from serving.dialects.paddle import json_codec as paddle_json
from serving.dialects.torchserve.forms import read_form
from serving.dialects.triton.wire import json_codec as kserve_json
from tests.fuzz.targets import torchserve_frames
from tests.fuzz.targets.http import Recorder

POST = b"POST / HTTP/1.1\r\nContent-Length: 2\r\n%b\r\n{}"


def read_http(*pieces: bytes, idle_checks: int = 0):
    return asyncio.run(Recorder().read(list(pieces), idle_checks))


def test_space_after_a_header_is_no_part_of_its_value():
    requests, _, _ = read_http(POST % b"Content-Type: application/json \t\r\n")
    assert requests == [(b"POST", b"/", {b"content-type": b"application/json"}, b"{}")]


def test_a_line_break_after_a_body_is_no_slow_request():
    _, replies, has_ended = read_http(POST % b"", b"\r\n", idle_checks=3)
    assert (replies, has_ended) == (b"HTTP/1.1 200 OK\r\ncontent-length: 1\r\n\r\n1", False)


def test_declining_an_upgrade_keeps_repeated_headers():
    offer = POST % b"Connection: close\r\nConnection: Upgrade\r\nUpgrade: h2c\r\n"
    requests, replies, has_ended = read_http(offer + POST % b"")
    assert (len(requests), has_ended) == (1, True)
    assert b"connection: close\r\n" in replies


@pytest.mark.parametrize("place", [{"data": []}, {"parameters": {"binary_data_size": 0}}])
@pytest.mark.parametrize(
    ("shape", "reason"),
    [([10**3000] * 2, r"<= 9223372036854775807 - at .*shape\[0\]"), ([0, 2**62, 2**62], "invalid shape")],
    ids=["endless", "empty"],
)
def test_a_huge_shape_is_the_clients_fault(shape, reason, place):
    body = json.dumps({"inputs": [{"name": "x", "datatype": "FP32", "shape": shape, **place}]}).encode()
    with pytest.raises(InvalidRequest, match=reason):
        kserve_json.decode_request(body, len(body), "m", "")


def test_a_log_id_has_64_bits():
    for log_id in (-(2**63), 2**64 - 1):
        assert paddle_json.decode_request(b'{"log_id": %d}' % log_id, "m").log_id == log_id
    with pytest.raises(InvalidRequest, match="log_id does not fit in 64 bits"):
        paddle_json.decode_request(b'{"log_id": %d}' % 2**64, "m")


def test_a_malformed_form_is_told_to_the_client_and_not_to_the_log(caplog):
    with pytest.raises(InvalidRequest, match="The multipart body is malformed"):
        read_form(b"multipart/form-data; boundary=edge", b"--other\r\n")
    assert caplog.records == []


def test_a_streamed_reply_with_a_wrong_length_is_refused():
    """TorchServe gives the length of a status phrase in characters, and then writes its bytes."""
    frame = torchserve_frames.write(200, "", [("id", 200, {"a": "b"}, bytes(1 << 17))])
    with pytest.raises(ValueError, match="are its status phrase and content type ASCII"):
        torchserve_frames.read(frame.replace(b"OK", "éé".encode()))

"""Python models that answer any number of times."""

import pytest

from tests.support.python_models import DECOUPLED, TENSORS, Stream, add_version, failure, source, write_models
from tests.support.triton import TritonServer

STREAMS = source("""
    def execute(self, requests):
        for request in requests:
            name, *arguments = word(request).split()
            returned = getattr(self, name)(request.get_response_sender(), *arguments)
        return returned

    def count(self, sender, count):
        for number in range(int(count)):
            sender.send(say(number))
        sender.send(flags=FINAL)

    def from_thread(self, sender):
        threading.Thread(target=self.count, args=(sender, 2)).start()

    def final_with_response(self, sender):
        sender.send(say("only"), FINAL)
        try:
            sender.send(say("too late"))
        except pb.TritonModelException as error:
            print("refused:", error)

    def reuse(self, sender):
        array = np.array([[1]])
        sender.send(pb.InferenceResponse([pb.Tensor("OUT", array)]))
        array[...] = 2
        sender.send(pb.InferenceResponse([pb.Tensor("OUT", array)]), FINAL)

    def stumble(self, sender):
        sender.send(pb.InferenceResponse(error=pb.TritonError("a hiccup", pb.TritonError.UNAVAILABLE)))
        sender.send(say("recovered"), FINAL)

    def throw(self, sender):
        sender.send(say("first"))
        raise ValueError("no more")

    def answer_by_return(self, sender):
        return [say("wrong")]

    def forget(self, sender):
        sender.send(say("first"))

    def until_cancelled(self, sender):
        def work():
            sender.send(say("begun"))
            while not sender.is_cancelled():
                time.sleep(0.005)
            print("saw the cancellation")
            sender.send(flags=FINAL)
        threading.Thread(target=work).start()
""")
MEETING = source("""
    def initialize(self, args):
        self.arrived = []

    async def execute(self, requests):
        self.arrived.append(word(requests[0]))
        while len(self.arrived) < 2:
            await asyncio.sleep(0.005)
        requests[0].get_response_sender().send(say(sorted(self.arrived)), FINAL)
""")
COUNTDOWN = source("""
    def initialize(self, args):
        self.left = {}

    def execute(self, requests):
        for request in requests:
            key, is_start = request.correlation_id(), bool(request.flags() & 1)
            self.left[key] = (int(word(request)) if is_start else self.left[key]) - 1
            request.get_response_sender().send(say(self.left[key]), 0 if self.left[key] else FINAL)
            if self.left[key]:
                request.set_release_flags(pb.TRITONSERVER_REQUEST_RELEASE_RESCHEDULE)
""")
MODELS = {
    "streams": (TENSORS + DECOUPLED, STREAMS),
    "meeting": (TENSORS + DECOUPLED, MEETING),
    "countdown": (
        TENSORS + DECOUPLED + "sequence_batching { iterative_sequence: true oldest {} }",
        COUNTDOWN,
    ),
}
_GATED = source("""
    def initialize(self, args):
        self.version = args["model_version"]

    def execute(self, requests):
        sender = requests[0].get_response_sender()
        sender.send(say(self.version))
        wait_for(word(requests[0]))
        sender.send(say(self.version), FINAL)

    def finalize(self):
        print("finalized version", self.version)
""")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    home = tmp_path_factory.mktemp("decoupled")
    repository = write_models(home / "models", MODELS | {"gated": (TENSORS + DECOUPLED, _GATED)})
    with TritonServer(repository, home, "--model-control-mode=explicit", "--load-model=*") as server:
        server.wait_until_started()
        server.repository = repository
        yield server


@pytest.fixture
def stream(server):
    with Stream(server.grpc_port) as stream:
        yield stream


def test_any_number_of_replies_come_in_order(stream):
    assert stream.replies("streams", "count 0") == [None]
    assert stream.replies("streams", "count 300") == [*range(300), None]
    assert stream.replies("streams", "from_thread") == [0, 1, None]
    assert stream.replies("streams", "reuse") == [1, 2]


def test_the_final_flag_closes_the_sender(server, stream):
    assert stream.replies("streams", "final_with_response") == ["only"]
    server.expect("refused: .* has been closed")


def test_an_error_without_the_final_flag_leaves_the_request_open(stream):
    assert failure(*stream.replies("streams", "stumble"))[1] == "a hiccup"
    assert stream.receive() == ("recovered", True)


@pytest.mark.parametrize(
    ("word", "before", "reason"),
    [
        ("throw", ["first"], "ValueError: no more"),
        ("answer_by_return", [], "must return None"),
        ("forget", ["first"], "without sending its final response"),
    ],
)
def test_a_models_mistake_ends_the_request(stream, word, before, reason):
    *replies, error = stream.replies("streams", word)
    assert (replies, reason in failure(error)[1]) == (before, True)


def test_async_requests_run_beside_each_other(stream):
    stream.send("meeting", "a")
    stream.send("meeting", "b")
    assert [stream.receive(), stream.receive()] == [(["a", "b"], True)] * 2


def test_a_rescheduled_request_runs_again(stream):
    assert stream.replies("countdown", "3") == [2, 1, 0]
    for count in range(1, 7):  # more than there are slots
        stream.send("countdown", str(count))
    replies = [stream.receive() for _ in range(21)]
    assert sorted(replies) == sorted((left, not left) for count in range(1, 7) for left in range(count))


def test_a_sender_learns_that_its_client_has_left(server):
    with Stream(server.grpc_port) as stream:
        stream.send("streams", "until_cancelled")
        assert stream.receive() == ("begun", False)
    server.expect("saw the cancellation")


def test_a_stream_ends_on_its_own_version_which_is_then_finalized(server, stream, tmp_path):
    stream.send("gated", str(tmp_path / "gate"))
    assert stream.receive() == ("1", False)
    add_version(server.repository / "gated", 2, _GATED)
    stream.client.load_model("gated")
    with Stream(server.grpc_port) as other:
        assert other.replies("gated", str(tmp_path)) == ["2", "2"]
    assert "finalized" not in server.log
    (tmp_path / "gate").touch()
    assert stream.receive() == ("1", True)
    server.expect("finalized version 1")

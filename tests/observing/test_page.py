import http.client
import re
import socket
from contextlib import closing

import psutil
import pytest

from tests.releases.helpers import write_variant
from tests.server.helpers import LinearLoad, replace_model
from tests.support.onnx_models import write_onnx_linear
from tests.support.server import free_port
from tests.support.triton import TritonServer, adder, write_onnx_model

PATHS = ("/", "/page.json", "/page.js")
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def port(tmp_path_factory):
    home = tmp_path_factory.mktemp("page")
    write_onnx_model(home / "models", "add", adder(1))
    with TritonServer(home / "models", home, "--status-hosts=Models.example") as server:
        yield server.wait_until_started().metrics_port


def status(port: int, path: str, method: str = "GET", source: str = "127.0.0.1", **headers) -> int:
    with closing(http.client.HTTPConnection("127.0.0.1", port, source_address=(source, 0))) as link:
        link.request(method, path, headers={name.replace("_", "-"): text for name, text in headers.items()})
        return link.getresponse().status


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ({}, 200),
        ({"Host": "localhost:1234"}, 200),  # as through a tunnel
        ({"Host": "[::1]:8002"}, 200),
        ({"Host": "models.example", "X_Forwarded_For": "192.0.2.1"}, 200),
        ({"Host": "rebound.example:8002"}, 403),
        ({"Host": "localhost.rebound.example"}, 403),
        ({"Host": "127.0.0.1.rebound.example"}, 403),
        ({"Host": ""}, 403),
        ({"X_Forwarded_For": "192.0.2.1"}, 403),
    ],
)
def test_the_page_answers_only_to_its_own_names(port, headers, expected):
    assert [status(port, path, **headers) for path in PATHS] == [expected] * len(PATHS)
    assert status(port, "/metrics/hotserve", **headers) == 200


def test_another_machine_gets_the_metrics_but_not_the_page(port):
    """The call stays on loopback, with this machine's other address as its source."""
    own = [
        each.address
        for card in psutil.net_if_addrs().values()
        for each in card
        if each.family == socket.AF_INET
    ]
    source = next((address for address in own if not address.startswith("127.")), None)
    if source is None:
        pytest.skip("this machine has only loopback")
    assert [status(port, path, source=source, Host="localhost") for path in PATHS] == [403] * len(PATHS)
    assert status(port, "/metrics/hotserve", source=source) == 200
    assert status(port, "/page.json", source=source, Host="models.example:8002") == 200


def test_it_only_reads_and_only_its_own_files(port):
    assert (status(port, "/page.json", "POST"), status(port, "/../metrics_port.py")) == (405, 404)


@pytest.mark.slow
def test_in_a_browser(serve, tmp_path):
    from playwright.sync_api import expect

    from tests.observing.browser import open_page

    folder, port = write_onnx_linear(tmp_path / "model", 1), free_port()
    server = serve(folder, "--engine", "onnxruntime", "--name", MARKUP, "--metrics_port", port)
    origin, complaints, urls = f"http://127.0.0.1:{port}/", [], []
    with open_page() as page:
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(error))
        page.on("request", lambda request: urls.append(request.url))
        assert "default-src 'none'" in page.goto(origin).headers["content-security-policy"]
        expect(page.locator("#state")).to_have_text("ready")
        expect(page.locator("h1")).to_have_text(MARKUP)
        with LinearLoad(server.port, clients=1) as load:
            expect(page.locator("#latency .curve.p99")).to_have_attribute("d", re.compile("L"))
            replace_model(folder, write_onnx_linear, 2)
            second = server.next_live()
            expect(page.locator("#rate [data-what=swap] text")).to_have_text(f"swap to {second}")
            replace_model(folder, write_variant, f'price = Add(linear, "{MARKUP}")')
            expect(page.locator("#problems strong")).to_contain_text("is rejected")
        assert load.failures == []
        expect(page.locator("#problems .detail")).to_contain_text(MARKUP)
        expect(page.locator("#rate [data-what=rejection]")).to_have_count(1)
        expect(page.locator("#versions .row").first).to_contain_text(f"{second}live")
        expect(page.locator("#figures dd").nth(4)).to_have_text(f"{sum(load.calls):,}")
        page.locator("#rate").hover()
        expect(page.locator("#rate .cursor text")).to_contain_text("rate")
        assert page.locator("main img").count() == 0

        background = "getComputedStyle(document.body).backgroundColor"
        light = page.evaluate(background)
        page.emulate_media(color_scheme="dark")
        assert page.evaluate(background) != light
        page.set_viewport_size({"width": 380, "height": 800})
        expect(page.locator("body")).to_have_js_property("scrollWidth", 380)
        assert complaints == [] and all(url.startswith(origin) for url in urls)
        server.kill()
        expect(page.locator("#state")).to_have_text("no answer")

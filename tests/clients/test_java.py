"""Builds the Java SDK, runs its JUnit tests against real servers, and uses the jar as a user would."""

import json
import os
import platform
import re
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest
from PIL import Image

from tests.security.conftest import locked_for_java  # noqa: F401
from tests.support.onnx_models import write_onnx
from tests.support.pipeline import start_shop
from tests.support.program import PROJECT
from tests.support.server import Server

SDK = PROJECT / "clients/java"
JVM_FLAGS = (SDK / ".mvn/jvm.config").read_text().split()  # for a quick start
VECTORS = Path(__file__).with_name("vectors.json")
# A classifier whose classes are red, green and blue. `x_again` makes a reply worth compressing,
# and `y` is for the benchmark.
COLOURS = """(float[N,3,224,224] x) => (float[N,3] scores, float[N,3,224,224] x_again, float[N,3] y) {
    axes = Constant<value = int64[2] {2, 3}>()
    scores = ReduceMean<keepdims = 0>(x, axes)
    y = ReduceMax<keepdims = 0>(x, axes)
    x_again = Identity(x)
}"""

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("mvn") and not os.environ.get("CI"), reason="needs Maven"),
    pytest.mark.timeout(1200),  # the first run downloads Maven's plugins, ND4J and OpenCV
]


def run(*command, cwd: Path) -> subprocess.CompletedProcess:
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-12000:] + done.stderr[-4000:]
    return done


def native_platform() -> str:
    """JavaCPP's name for this machine. Without one, it downloads the libraries of every platform."""
    system = {"Darwin": "macosx"}.get(platform.system(), platform.system().lower())
    return f"{system}-{platform.machine().replace('aarch64', 'arm64')}"


@pytest.fixture(scope="module")
def colours(tmp_path_factory):
    home = tmp_path_factory.mktemp("colours")
    config = home / "serving_client_conf.prototxt"
    config.write_text('feed_var { name: "x" alias_name: "x" feed_type: 1 shape: [3, 224, 224] }')
    model = write_onnx(home / "model", COLOURS)
    flags = ("--engine", "onnxruntime", "--gateways", 1, "--thread", 1, "--max_body_size", 64 << 20)
    with Server(model, home, *flags) as server:
        yield {"port": server.port, "client_config": config, "version": server.next_live()}


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    with start_shop(tmp_path_factory.mktemp("shop")) as server:
        server.next_live()
        yield {"port": server.rpc_port}


@pytest.fixture(scope="module")
def blue_jpeg(tmp_path_factory):
    path = tmp_path_factory.mktemp("images") / "blue.jpg"
    Image.new("RGB", (640, 480), (20, 90, 240)).save(path)
    return path


@pytest.fixture(scope="module")
def jar(served, colours, shop, blue_jpeg, locked_for_java, tmp_path_factory):  # noqa: F811
    """The self-contained jar, which Maven builds only once the JUnit tests pass."""
    models = {case["model"] for case in json.loads(VECTORS.read_bytes())}
    served.start(models)
    servers = tmp_path_factory.mktemp("java") / "servers.json"
    described = {
        "colours": colours,
        "locked": locked_for_java,
        "shop": shop,
        **{model: served[model]._asdict() for model in models},
    }
    servers.write_text(json.dumps(described, default=str))
    shutil.rmtree(SDK / "target/surefire-reports", ignore_errors=True)
    for stale in SDK.glob("target/*.jar"):
        stale.unlink()
    run(
        *("mvn", "-q", "-B", "verify", f"-Djavacpp.platform={native_platform()}"),
        *(f"-Dhotserve.vectors={VECTORS}", f"-Dhotserve.servers={servers}", f"-Dhotserve.jpeg={blue_jpeg}"),
        cwd=SDK,
    )
    return next(SDK.glob("target/*-all.jar"))


@pytest.fixture(scope="module")
def java(jar, colours, tmp_path_factory):
    """Runs a class of a project that has only the jar, and returns the lines that it prints."""
    project = shutil.copytree(SDK / "src/test/consumer", tmp_path_factory.mktemp("java") / "consumer")
    shutil.copytree(SDK / ".mvn", project / ".mvn")
    (example,) = re.findall(r"```java\n(.*?)```", (PROJECT / "README.md").read_text(), re.DOTALL)
    (project / "src/main/java/Classify.java").write_text(example.replace(":9393", f":{colours['port']}"))
    run("mvn", "-q", "-B", "compile", f"-Dsdk.jar={jar}", cwd=project)

    def main(*arguments) -> list[str]:
        done = run("java", *JVM_FLAGS, "-cp", f"{jar}{os.pathsep}target/classes", *arguments, cwd=project)
        assert "SLF4J" not in done.stderr
        return done.stdout.splitlines()

    return main


def test_every_junit_class_ran(jar):
    reports = {path.stem.rpartition(".")[2] for path in SDK.glob("target/surefire-reports/TEST-*.xml")}
    assert reports == {path.stem for path in SDK.glob("src/test/java/**/*Test.java")}


def test_the_jar_is_java_8_bytecode_without_nd4j(jar):
    with zipfile.ZipFile(jar) as archive:
        classes = [name for name in archive.namelist() if re.fullmatch(r"(?!META-INF/).*\.class", name)]
        assert max(int.from_bytes(archive.read(name)[6:8], "big") for name in classes) == 52
    assert not [name for name in classes if "nd4j" in name]


def test_the_readme_example_classifies_a_jpeg(java, colours, blue_jpeg):
    assert java("Classify", blue_jpeg) == [f"class 2, from version {colours['version']}"]


def test_the_jar_alone_serves_both_apis_on_every_transport(java, served):
    lines = java("Tour", served["text"].port, served["text"].client_config)
    assert lines == ["hello", "INVALID_ARGUMENT", "DEADLINE_EXCEEDED"] * 3 + ["old"]


def test_the_benchmark_reports_each_transport(java, colours):
    lines = java("io.hotserve.client.Benchmark", f"127.0.0.1:{colours['port']}", 4)
    wrong = {row["mode"]: row["wrong"] for row in map(json.loads, lines)}
    assert wrong == {"HTTP": 0, "HTTP_JSON": 0, "GRPC": 0, "COMPATIBLE": 0}

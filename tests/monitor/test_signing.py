"""Keys, signatures, and donefiles as people and programs write them."""

import json
import shutil
import stat
import subprocess
import time

import pytest

from monitor import flags, keys
from monitor.errors import SetupError, UpdateError
from monitor.manifest import read_manifest
from monitor.publish import Options, Publisher
from monitor.settings import Source
from monitor.trust import Trust
from tests.monitor.helpers import announce, once, publish, tar, view, write


@pytest.fixture
def key(tmp_path):
    keys.create_pair(tmp_path / "key")
    return tmp_path / "key"


@pytest.fixture
def signed(tmp_path):
    """Publishes to the local folder `store`, and gives the donefile's content."""

    def run(key, weights="1", **options):
        model = write(tmp_path / "trained", {"weights": weights})
        Publisher(Source(str(tmp_path / "store")), Options(key, **options)).publish(model)
        return (tmp_path / "store/fluid_time_file").read_bytes()

    return run


def trust(*arguments):
    return Trust(flags.parse(["--remote_path=/store", *arguments]).models[0])


def test_from_a_new_key_to_an_installed_release(follow, remote, tmp_path, target):
    key = tmp_path / "release key"
    assert publish("--new_key", key).returncode == 0
    assert stat.S_IMODE(key.stat().st_mode) == 0o600
    with pytest.raises(SetupError, match="already exists"):
        keys.create_pair(key)

    announce(remote.root, tar({"weights": "unsigned"}))
    assert once(tmp_path, "--remote_path", remote.url).returncode == 0
    monitor = follow(f"--public_key={key}.pub")
    monitor.expect("update failed: the release is not signed")
    assert (view(target), remote.count("model.tar")) == ({"weights": "unsigned"}, 1)
    result = publish(write(tmp_path / "trained", {"weights": "signed"}), remote.url, "--private_key", key)
    assert result.returncode == 0, result.stderr
    monitor.expect("installed")
    assert view(target) == {"weights": "signed"}


@pytest.mark.parametrize(
    "edit",
    [
        {"sha256": "0" * 64},
        {"size": 1},
        {"name": "other.tar", "file": ""},
        {"file": "model.tar.20200101-000000-00000000"},
        {"model_id": "other"},
        {"published_ms": 2**50},
        {"signature": "AAAA"},
    ],
    ids=lambda edit: next(iter(edit)),
)
def test_the_signature_binds_each_field(signed, key, edit):
    with pytest.raises(UpdateError, match="signature does not match"):
        trust(f"--public_key={key}.pub").admit(json.dumps(json.loads(signed(key)) | edit).encode(), 0)


def test_any_given_key_will_do_and_no_other(signed, key, tmp_path):
    other = keys.create_pair(tmp_path / "other")
    with pytest.raises(UpdateError, match="another key"):
        trust(f"--public_key={other}").admit(signed(key), 0)
    assert trust(f"--public_key={other}", f"--public_key={key}.pub").admit(signed(key), 0).size == 10240


def test_a_release_of_another_model_is_refused(signed, key):
    donefile = signed(key, model_id="ocr")
    assert trust(f"--public_key={key}.pub", "--model_id=ocr").admit(donefile, 0).model_id == "ocr"
    for flag in ("--model_id", "--remote_model_name"):
        with pytest.raises(UpdateError, match=flag):
            trust(f"--public_key={key}.pub", f"{flag}=other").admit(donefile, 0)


def test_an_older_release_cannot_be_replayed_even_after_a_restart(signed, key, tmp_path, target, monkeypatch):
    arguments = tmp_path, "--remote_path=./store", f"--public_key={key}.pub"
    older = signed(key, "old")
    monkeypatch.setattr(time, "time_ns", lambda: 10**18)  # the next publisher's clock is years behind
    signed(key, "new")
    assert once(*arguments).returncode == 0
    (tmp_path / "store/fluid_time_file").write_bytes(older)
    result = once(*arguments)
    assert (result.returncode, view(target)) == (3, {"weights": "new"})
    assert "signed before the installed one" in result.stderr


def test_the_private_key_is_never_published(signed, tmp_path):
    keys.create_pair(key := write(tmp_path / "trained", {"weights": ""}) / "key")
    with pytest.raises(SetupError, match="would be published"):
        signed(key)


def test_the_wrong_kind_of_key_says_so(key, tmp_path):
    with pytest.raises(SetupError, match="is a private key"):
        keys.load_public(key)
    with pytest.raises(SetupError, match="not an Ed25519 private key"):
        keys.load_private(tmp_path / "key.pub")
    (tmp_path / "id.pub").write_text("ssh-ed25519 AAAA")
    with pytest.raises(SetupError, match="not an Ed25519 public key"):
        keys.load_public(tmp_path / "id.pub")


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_keys_from_openssl(signed, tmp_path):
    subprocess.run(["openssl", "genpkey", "-algorithm", "ed25519", "-out", tmp_path / "k"], check=True)
    subprocess.run(["openssl", "pkey", "-in", tmp_path / "k", "-pubout", "-out", tmp_path / "p"], check=True)
    assert trust(f"--public_key={tmp_path / 'p'}").admit(signed(tmp_path / "k"), 0).size == 10240


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_keys_and_donefiles_saved_on_windows(signed, key, tmp_path, encoding):
    for path in (key, tmp_path / "key.pub"):
        path.write_text(path.read_text(), encoding, newline="\r\n")
    donefile = signed(key).decode().replace("\n", "\r\n").encode(encoding)
    assert trust(f"--public_key={key}.pub").admit(donefile, 0).size == 10240


@pytest.mark.parametrize(
    "content", [b"", b"1700000000\n", b"\xff\xfe\0", b'{"size": 1}', "完成".encode("gbk")]
)
def test_any_other_donefile_is_plain(content):
    assert read_manifest(content) is None


def test_a_damaged_donefile_does_not_pass_for_a_plain_one(signed):
    good = signed(None)
    for content in (
        good[:60],
        good.replace(b": 1,", b": 2,"),
        good.replace(b'"model.tar.', b'"../model.tar.'),
    ):
        with pytest.raises(UpdateError, match="the donefile"):
            read_manifest(content)

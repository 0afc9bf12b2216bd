"""What every kind of remote must do. A module imports these tests, and supplies the `store` fixture."""

import hashlib
import json
import random
import time

from tests.monitor.helpers import once, publish, tar, view, write, zipped

FILES = {"model/权重 [1] 100%25+#.bin": "w" * 3000, "model/deep/er/empty": "", "a?b.txt": "top"}


def fetch(store, tmp_path, *flags):
    return once(tmp_path, "--remote_path", store.url, *store.flags, *flags, env=store.env)


def test_a_tar_a_zip_and_a_folder_are_followed(store, launch, tmp_path, target):
    store.put("model.tar", tar(FILES))
    monitor = launch("--remote_path", store.url, *store.flags, "--interval=0.05", env=store.env)
    monitor.expect("waiting: there is no donefile")
    store.put("fluid_time_file", b"")
    monitor.expect("installed")
    assert view(target) == FILES
    monitor.expect("up to date")
    monitor.kill()

    store.put("model.zip", zipped({"weights": "zip"}))
    for name, text in {**FILES, "model/._litter": ""}.items():
        store.put(f"my folder/{name}", text.encode())
    store.put("fluid_time_file", b"any text")
    for name, files in [("model.zip", {"weights": "zip"}), ("my folder", FILES)]:
        result = fetch(store, tmp_path, "--remote_model_name", name)
        assert (result.returncode, view(target)) == (0, files), result.stderr
    assert not list(target.rglob("._*"))

    missing = fetch(store, tmp_path, "--remote_model_name=absent")
    assert (missing.returncode, view(target)) == (3, FILES)
    assert "absent" in missing.stderr.partition("update failed")[2]
    assert "Traceback" not in missing.stderr


def test_what_is_published_is_installed(store, tmp_path, target):
    large = random.randbytes(9 << 19).hex()  # more than one part of a cloud upload
    for files in ({"weights": "1"}, {**FILES, "weights": large}):
        model = write(tmp_path / "trained", files)
        result = publish(model, store.url, *store.flags, "--keep=1", env=store.env)
        assert result.returncode == 0, result.stderr
    result = fetch(store, tmp_path)
    assert result.returncode == 0, result.stderr
    assert view(target) == files

    manifest = json.loads(store.get("fluid_time_file"))
    assert store.names() == {"fluid_time_file", "model.tar", manifest["file"]}
    plain = store.get("model.tar")  # what a monitor takes that does not read the donefile
    assert (len(plain), hashlib.sha256(plain).hexdigest()) == (manifest["size"], manifest["sha256"])


def test_a_touch_announces_an_upload_by_hand_after_a_publish(store, tmp_path, target):
    result = publish(write(tmp_path / "trained", {"weights": "1"}), store.url, *store.flags, env=store.env)
    assert result.returncode == 0, result.stderr
    assert (fetch(store, tmp_path).returncode, view(target)) == (0, {"weights": "1"})
    time.sleep(2)  # a store's clock cannot be set
    store.put("model.tar", tar({"weights": "by hand"}))
    store.put("fluid_time_file", store.get("fluid_time_file"))
    for folder in (target, tmp_path / "of a later monitor"):
        result = fetch(store, tmp_path, "--local_path", folder)
        assert (result.returncode, view(folder)) == (0, {"weights": "by hand"}), result.stderr

"""What every remote must do, on pyftpdlib and on the stand-in for `hadoop fs`."""

import pytest

from tests.monitor.contract import test_a_tar_a_zip_and_a_folder_are_followed as test_following  # noqa: F401
from tests.monitor.contract import test_a_touch_announces_an_upload_by_hand_after_a_publish as test_touch  # noqa: F401
from tests.monitor.contract import test_what_is_published_is_installed as test_publishing  # noqa: F401
from tests.monitor.stores import FOLDER, PASSWORD, Store, ftp_server, hadoop_store


@pytest.fixture(params=["ftp", "hadoop"])
def store(request, tmp_path):
    home = tmp_path / "store"
    if request.param == "hadoop":
        yield hadoop_store(home)
        return
    with ftp_server(home) as port:
        yield Store(
            f"ftp://me:${{SECRET}}@127.0.0.1:{port}/{FOLDER}", home / FOLDER, env={"SECRET": PASSWORD}
        )

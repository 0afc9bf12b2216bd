"""Releases that are a zip, a folder or one file. Every escaping path aims inside the test's own folder."""

import os
import stat
import zipfile

import pytest

from monitor.errors import UpdateError
from monitor.formats.tree import list_tree, tree_members
from monitor.remotes import open_remote
from monitor.settings import Limits, Source
from monitor.unpack import unpack
from tests.monitor.helpers import announce, names, tar, view, write, zipped
from tests.support.remote import touch

FILES = {"model/graph": "g" * 512, "model/weights": "w" * 512}
LINK = stat.S_IFLNK | 0o777


def test_a_zip_keeps_links_and_programs_but_no_litter(unpacked):
    extra = ("latest", LINK, "model"), ("tool", stat.S_IFREG | 0o4777, ""), {"__MACOSX/model/._graph": ""}
    folder = unpacked(zipped(FILES, {"empty/": ""}, *extra))
    assert names(folder) == {"model", "latest", "tool", "empty"}
    assert view(folder / "latest") == {"graph": "g" * 512, "weights": "w" * 512}
    assert stat.S_IMODE((folder / "tool").stat().st_mode) == 0o755


@pytest.mark.parametrize("encoding", ["utf-8", "gbk"])
def test_zip_names_as_macos_and_windows_write_them(unpacked, encoding):
    name = "模型\\权重".encode(encoding)
    archive = zipped({"N" * len(name): "1"}).replace(b"N" * len(name), name)
    assert view(unpacked(archive)) == {"模型/权重": "1"}


HOSTILE = {
    "parent name": lambda outside: [{"../../outside/file": "changed"}],
    "parent name from Windows": lambda outside: [{"..\\..\\outside\\file": "changed"}],
    "absolute name": lambda outside: [{f"{outside}/file": "changed"}],
    "link out": lambda outside: [("link", LINK, "../../outside/file")],
    "write through a link": lambda outside: [("d", LINK, str(outside)), {"d/file": "changed"}],
    "device": lambda outside: [("null", stat.S_IFCHR, "")],
    "huge expansion": lambda outside: [{"zeros": "\0" * 2_000_000}],
    "too many files": lambda outside: [{str(number): "" for number in range(20)}],
    "huge table of contents": lambda outside: [{f"{number}{'x' * 60_000}": "" for number in range(40)}],
}


@pytest.mark.parametrize("case", HOSTILE)
def test_a_hostile_zip_is_refused(unpacked, tmp_path, case):
    outside = write(tmp_path / "outside", {"file": "mine"})
    with pytest.raises(UpdateError, match="the archive"):
        unpacked(zipped(FILES, *HOSTILE[case](outside)), size=1_000_000, files=10)
    assert view(outside) == {"file": "mine"}


def test_a_damaged_zip_is_refused(unpacked):
    stored = zipped(FILES, method=zipfile.ZIP_STORED)
    understated = zipped({"zeros": "\0" * 70_000}).replace((70_000).to_bytes(4, "little"), b"\1\0\0\0")
    for archive in (stored[:-10], stored[:700], stored.replace(b"www", b"wxw"), understated):
        with pytest.raises(UpdateError, match="truncated or damaged"):
            unpacked(archive)
    with pytest.raises(UpdateError, match="not by deflate"):
        unpacked(zipped(FILES, method=zipfile.ZIP_BZIP2))


@pytest.mark.parametrize("name", ["PK", "BZh"])
def test_a_tar_that_begins_like_something_else(unpacked, name):
    assert view(unpacked(tar({name: "1"}))) == {name: "1"}


def test_a_mar_stays_one_file(unpacked):
    mar = zipped({"MAR-INF/MANIFEST.json": "{}"})
    folder = unpacked(mar, name="store/resnet.mar")
    assert names(folder) == {"resnet.mar"}
    assert (folder / "resnet.mar").read_bytes() == mar


@pytest.fixture
def copied(tmp_path):
    """Unpacks the local folder `store/release`, and calls `meanwhile` after its first member."""

    def run(meanwhile=lambda: None, **limits):
        remote, limits = open_remote(Source(str(tmp_path / "store"))), Limits(**limits)

        def members():
            for member in tree_members(remote, "release", list_tree(remote, "release", limits), limits):
                yield member
                if member.name == "model/graph":
                    meanwhile()

        (tmp_path / "staging").mkdir()
        unpack(members(), tmp_path / "staging/files", "", limits)
        return tmp_path / "staging/files"

    write(tmp_path / "store/release", FILES)
    write(tmp_path / "store", {"secret": "not in the release"})
    return run


def test_a_folder_keeps_its_inner_links(copied, tmp_path):
    (tmp_path / "store/release/latest").symlink_to("model")
    assert view(copied()) == view(tmp_path / "store/release")


@pytest.mark.parametrize(
    ("prepare", "limits", "cause"),
    [
        (lambda path: path.symlink_to("../secret"), {}, "link"),
        (lambda path: path.symlink_to(path.parent.parent / "secret"), {}, "link that escapes"),
        (lambda path: path.symlink_to("."), {}, "above itself"),
        (os.mkfifo, {}, "special file"),
        (lambda path: (path / ("a/" * 110)).mkdir(parents=True), {}, "too deep"),
        (lambda path: path.touch(), {"files": 3}, "more than 3 entries"),
        (lambda path: path.touch(), {"size": 1000}, "more than 1000 bytes"),
    ],
)
def test_a_hostile_folder_is_refused(copied, tmp_path, prepare, limits, cause):
    prepare(tmp_path / "store/release/entry")
    with pytest.raises(UpdateError, match=cause):
        copied(**limits)


@pytest.mark.parametrize("name", ["model/graph", "model/weights", "added"])
def test_a_folder_that_changes_while_it_is_read_is_refused(copied, tmp_path, name):
    with pytest.raises(UpdateError, match="changed during the download"):
        copied(lambda: write(tmp_path / "store/release", {name: "of the next release"}))


def test_an_index_page_leads_nowhere_else(follow, remote, target):
    def index(handler):
        links = ["../secret", "/secret", "?C=N", "%2e%2e%2fsecret", "http://127.0.0.1:1/release/x", "weights"]
        handler.begin(None, Content_Type="text/html")
        handler.wfile.write("".join(f'<a href="{link}">' for link in links).encode())

    write(remote.root, {"release/weights": "1", "secret": ""})
    remote.faults["release/"] = index
    announce(remote.root, b"")
    follow("--remote_model_name=release").expect("installed")
    assert view(target) == {"weights": "1"}
    assert not any("secret" in request.path for request in remote.requests)


def test_a_folder_rewritten_file_by_file_is_one_swap(follow, remote, target):
    old, new = ({f"model/{number}": text for number in range(5)} for text in ("old", "new"))
    write(remote.root / "release", old)
    announce(remote.root, b"")
    monitor = follow("--remote_model_name=release")
    monitor.expect("installed")
    for name in set(new):
        write(remote.root / "release", {name: new[name]})
        remote.wait_for("fluid_time_file", 2)
        assert view(target) == old
    touch(remote.root / "fluid_time_file")
    monitor.expect("installed")
    assert (view(target), monitor.log.count("installed")) == (new, 2)

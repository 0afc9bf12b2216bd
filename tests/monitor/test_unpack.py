"""Archives good and bad. Every escaping path aims inside the test's own folder."""

import random
import subprocess
from tarfile import CHRTYPE, DIRTYPE, FIFOTYPE, LNKTYPE, SYMTYPE, XHDTYPE

import pytest

from monitor.errors import UpdateError
from tests.monitor.helpers import names, special, tar, view, write

FILES = {"model/graph": "g" * 512, "model/weights": "w" * 512}  # 1024 bytes each, with the header


@pytest.mark.parametrize("compression", ["", "gz", "bz2", "xz", "zst"])
def test_every_compression(unpacked, compression):
    assert view(unpacked(tar(FILES, compression=compression))) == FILES


def test_what_the_tar_command_writes(unpacked, tmp_path):
    source = write(tmp_path / "source", {**FILES, "长" * 80: "long name"})
    (source / "hard").hardlink_to(source / "model/graph")
    (source / "model/soft").symlink_to("weights")
    with (source / "sparse").open("w") as file:
        file.truncate(2 << 20)
    command = ["tar", "-cSf", "-", "-C", source, ".", "./model/graph"]
    assert view(unpacked(subprocess.check_output(command))) == view(source)


def test_one_folder_is_chosen_even_through_a_link(unpacked):
    archive = tar(FILES, {"other/x": ""}, special("latest", SYMTYPE, "model"))
    assert set(view(unpacked(archive, "model"))) == {"graph", "weights"}
    assert set(view(unpacked(archive, "latest"))) == {"graph", "weights"}
    with pytest.raises(UpdateError, match=r"no folder 'modle'.*'model', 'other'"):
        unpacked(archive, "modle")


def test_macos_litter_is_left_out(unpacked):
    litter = {"._model": "", "model/._graph": "", "model/.DS_Store": "", "__MACOSX/model/x": ""}
    folder = unpacked(tar(litter, FILES))
    assert {path.name for path in folder.rglob("*")} == {"model", "graph", "weights"}


def test_a_later_entry_wins_and_modes_are_tamed(unpacked):
    locked, setuid = special("model", DIRTYPE), special("model/tool", b"0")
    locked.mode, setuid.mode = 0, 0o4777
    folder = unpacked(tar(locked, FILES, setuid, {"model/graph": "later"}))
    assert view(folder)["model/graph"] == "later"
    assert (folder / "model").stat().st_mode & 0o700 == 0o700
    assert (folder / "model/tool").stat().st_mode & 0o7777 == 0o755


@pytest.mark.parametrize("length", [0, 100, 512, 700, 1024, 1100, 2047, 2048, 2560, 3071])
def test_a_tar_cut_anywhere_is_refused(unpacked, length):
    with pytest.raises(UpdateError, match=r"truncated|not a readable tar"):
        unpacked(tar(FILES)[:length])


def test_padding_after_the_end_marker_is_optional(unpacked):
    assert view(unpacked(tar(FILES)[:3072])) == FILES


@pytest.mark.parametrize("header", [b"\0" * 512, b"junk" * 128], ids=["zeros", "junk"])
def test_a_damaged_header_is_not_taken_for_the_end(unpacked, header):
    archive = tar(FILES)
    with pytest.raises(UpdateError, match="damaged"):
        unpacked(archive[:1024] + header + archive[1536:])


@pytest.mark.parametrize("compression", ["gz", "bz2", "xz", "zst"])
def test_a_compressed_tar_without_its_last_bytes_is_refused(unpacked, compression):
    with pytest.raises(UpdateError, match=r"truncated|not a readable tar"):
        unpacked(tar(FILES, compression=compression)[:-4])


def test_the_checksum_of_a_gzip_is_verified(unpacked):
    archive = bytearray(tar({"weights": random.randbytes(50_000).hex()}, compression="gz"))
    archive[-8] ^= 1
    with pytest.raises(UpdateError, match="CRC"):
        unpacked(archive)


HOSTILE = {
    "parent name": lambda outside: [{"../../outside/file": "changed"}],
    "absolute name": lambda outside: [{f"{outside}/file": "changed"}],
    "link out": lambda outside: [special("link", SYMTYPE, "../../outside/file")],
    "absolute link": lambda outside: [special("link", SYMTYPE, f"{outside}/file")],
    "write through a link": lambda outside: [special("d", SYMTYPE, str(outside)), {"d/file": "changed"}],
    "write onto a link": lambda outside: [special("f", SYMTYPE, f"{outside}/file"), {"f": "changed"}],
    "link below a link": lambda outside: [special("d", SYMTYPE, str(outside)), special("d/x", SYMTYPE, "x")],
    "two links that add up": lambda outside: [
        special("model/a/up", SYMTYPE, "../../other"),
        special("other", DIRTYPE),
        special("link", SYMTYPE, "model/a/up/../../../outside"),
    ],
    "hard link out": lambda outside: [special("link", LNKTYPE, "../../outside/file")],
    "hard link to nothing": lambda outside: [special("link", LNKTYPE, "missing")],
    "dangling link": lambda outside: [special("link", SYMTYPE, "missing")],
    "endless link": lambda outside: [special("model/link", SYMTYPE, "..")],
    "device": lambda outside: [special("null", CHRTYPE)],
    "pipe": lambda outside: [special("pipe", FIFOTYPE)],
    "file below a file": lambda outside: [{"model/graph/below": ""}],
    "deep path": lambda outside: [{"a/" * 1500 + "file": ""}],
}


@pytest.mark.parametrize("compression", ["", "zst"])
@pytest.mark.parametrize("case", HOSTILE)
def test_a_hostile_archive_is_refused(unpacked, tmp_path, case, compression):
    outside = write(tmp_path / "outside", {"file": "mine"})
    with pytest.raises(UpdateError, match="the archive has"):
        unpacked(tar(FILES, *HOSTILE[case](outside), compression=compression))
    assert names(outside) == {"file"}
    assert view(outside) == {"file": "mine"}


def test_a_link_out_of_the_chosen_folder_is_refused(unpacked):
    with pytest.raises(UpdateError, match="link"):
        unpacked(tar(FILES, {"shared": ""}, special("model/link", SYMTYPE, "../shared")), "model")


@pytest.mark.parametrize("compression", ["gz", "zst"])
def test_limits_hold_before_anything_large_is_written(unpacked, tmp_path, compression):
    with pytest.raises(UpdateError, match="more than 1000000 bytes"):
        unpacked(tar({"zeros": "\0" * 2_000_000}, compression=compression), size=1_000_000)
    assert not list(tmp_path.rglob("zeros"))
    with pytest.raises(UpdateError, match="more than 2 entries"):
        unpacked(tar(FILES), files=2)
    assert view(unpacked(tar(FILES), size=1024, files=3)) == FILES  # their folder counts too


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        ([{"a/" * 50 + "file": ""}], "^the archive has more than 20 entries"),
        ([special("copy", LNKTYPE, "model/graph")], "more than 1024 bytes"),
        ([special("copy", SYMTYPE, "model")], "more than 1024 bytes"),
        (
            [dict.fromkeys(["a/1", "a/2", "a/3"], ""), *(special(n, SYMTYPE, "a") for n in "bcde")],
            "20 entries",
        ),
        ([special("a/to", SYMTYPE, "../b"), special("b/fro", SYMTYPE, "../a")], "in a circle"),
        ([special("long", SYMTYPE, "a/" * 5000)], "leads nowhere"),
    ],
)
def test_links_and_unlisted_folders_escape_no_limit(unpacked, parts, cause):
    with pytest.raises(UpdateError, match=cause):
        unpacked(tar(FILES, *parts), size=1024, files=20)


def test_a_huge_header_is_not_read_into_memory(unpacked):
    header = special("attributes", XHDTYPE)
    header.size = 1 << 30
    with pytest.raises(UpdateError, match="impossible size"):
        unpacked(header.tobuf() + tar(FILES))

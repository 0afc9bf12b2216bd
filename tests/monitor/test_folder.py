"""Installing, examined between every two changes to the disk."""

import errno
import os
import shutil
from pathlib import Path

import pytest

from monitor import disk
from monitor.folder import ModelFolder
from monitor.release import Origin
from tests.monitor.helpers import kept, releases, stamp, view, write

MINE = {"serving/graph": "mine", "serving/extra": "mine", "conf": "mine"}
FIRST = {"serving/graph": "1", "conf": "1", "gone/file": "1"}
SECOND = {"serving/graph": "2", "conf": "2", "added/file": "2"}
NOTES = {"notes": "unrelated"}


def model_folder(path):
    return ModelFolder(path, "fluid_time_file", path / "_tmp")


def install(path, files):
    folder = model_folder(path)
    with folder.claimed(), folder.staging() as release:
        write(release.files, files)
        folder.install(release, Origin("somewhere", "", "", str(files)))


def moments(monkeypatch, path, action):
    """Copies of `path` before each change that `action` makes: all that a reader or a kill can meet."""
    copies = []
    copying = False

    def copy_first(function):
        def wrapper(*args, **kwargs):
            nonlocal copying
            if not copying:
                copying = True
                copies.append(shutil.copytree(path, path.with_name(f"moment {len(copies)}"), symlinks=True))
                copying = False
            return function(*args, **kwargs)

        return wrapper

    with monkeypatch.context() as patch:
        for name in ("mkdir", "rename", "replace", "rmdir", "symlink", "unlink", "utime"):
            patch.setattr(os, name, copy_first(getattr(os, name)))
        patch.setattr(disk, "exchange", copy_first(disk.exchange))
        action()
    return copies


def plain_folder(path):
    write(path, {**MINE, "fluid_time_file": ""})
    return MINE


def installed_folder(path):
    install(path, {"older": "0"})
    install(path, FIRST)
    return {}


def edited_folder(path):
    install(path, FIRST)
    (path / "conf").unlink()  # as `sed -i` does
    mine = {"conf": "mine", "added/file": "mine"}
    write(path, mine)
    return mine


@pytest.mark.parametrize("prepare", [plain_folder, installed_folder, edited_folder])
def test_every_moment_shows_one_whole_release_and_can_be_restarted_from(monkeypatch, target, prepare):
    displaced = prepare(target)
    write(target, NOTES)
    old, new, old_stamp = view(target), SECOND | NOTES, stamp(target)
    flipped_but_unstamped = 0

    for moment in moments(monkeypatch, target, lambda: install(target, SECOND)):
        seen = view(moment)
        assert seen in (old, new)
        assert seen == new or stamp(moment) == old_stamp
        flipped_but_unstamped += seen == new and stamp(moment) == old_stamp

        with model_folder(moment).claimed():
            assert view(moment) == seen
            assert (stamp(moment) != old_stamp) == (seen == new)
            assert all(entry.exists() for entry in moment.iterdir())
            assert len(releases(moment)) <= 2
        if seen == old:
            install(moment, SECOND)
        assert (view(moment), kept(moment)) == (new, displaced)
    assert flipped_but_unstamped


def test_files_written_through_the_links_outlive_their_release(target):
    install(target, FIRST)
    mine = {"serving/labels": "added", "serving/graph": "edited"}
    write(target, {**mine, "serving/fluid_time_file": "", "serving/__pycache__/a.pyc": ""})
    for _ in range(3):
        install(target, SECOND)
    assert (view(target), kept(target)) == (SECOND, mine)
    assert len(releases(target)) == 2


def test_a_link_of_the_users_is_adopted_and_what_it_led_to_is_untouched(monkeypatch, target, tmp_path):
    store = write(tmp_path / "store", {"graph": "mine"})
    target.mkdir()
    (target / "serving").symlink_to("../store")
    seen = [view(moment) for moment in moments(monkeypatch, target, lambda: install(target, SECOND))]
    assert all(files in ({"serving/graph": "mine"}, SECOND) for files in seen)
    install(target, FIRST)
    assert view(store) == {"graph": "mine"}
    assert [link.readlink() for link in target.glob(".hotserve/kept/*/*")] == [Path("../store")]


@pytest.mark.parametrize("can_rename", [True, False], ids=["nfs", "overlay"])
def test_adoption_where_entries_cannot_be_exchanged(monkeypatch, target, can_rename):
    def rename(source, destination, real=os.rename):
        if Path(source).is_dir() and not can_rename:
            raise OSError(errno.EXDEV, os.strerror(errno.EXDEV))
        real(source, destination)

    monkeypatch.setattr(disk, "exchange", lambda *_: False)
    monkeypatch.setattr(os, "rename", rename)
    write(target, MINE)
    install(target, SECOND)
    assert (view(target), kept(target)) == (SECOND, MINE)


def test_a_record_of_another_format_is_not_trusted(target):
    install(target, FIRST)
    record = releases(target)[0] / "release.json"
    record.write_text(record.read_text().replace('"format":1', '"format":2'))
    assert model_folder(target).record() is None
    install(target, SECOND)
    install(target, SECOND)
    assert kept(target) == FIRST


def test_the_folder_works_under_another_path(target, tmp_path):
    write(target, MINE)
    install(target, FIRST)
    assert view(target.rename(tmp_path / "mounted elsewhere")) == FIRST


def test_quick_touches_all_differ(tmp_path):
    stamps = set()
    for _ in range(20):
        disk.touch(tmp_path / "fluid_time_file")
        stamps.add(stamp(tmp_path))
    assert len(stamps) == 20


def test_a_hundred_releases_leave_two(target, monkeypatch):
    monkeypatch.setattr(disk, "sync", lambda _: None)
    for number in range(100):
        install(target, {f"weights {number}": str(number)})
    assert view(target) == {"weights 99": "99"}
    assert len([path for path in disk.walk(target / ".hotserve") if path.name.startswith("weights")]) == 2

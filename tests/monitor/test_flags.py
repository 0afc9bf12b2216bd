import logging

import pytest

from monitor import flags
from monitor.cli import main
from monitor.follow import backoff, jittered
from monitor.logs import redact
from monitor.remotes import open_remote


@pytest.mark.parametrize(
    ("arguments", "location"),
    [
        ("--general_host=127.0.0.1:1 --remote_path=a/", "http://127.0.0.1:1/a/model.tar"),
        ("--general_host=https://127.0.0.1/top/ --remote_path=/a", "https://127.0.0.1/top/a/model.tar"),
        ("--general_host=me:secret@[::1]:1 --remote_path=/", "http://[::1]:1/model.tar"),
        ("--remote_path=http://127.0.0.1/a?key=1 --remote_model=b.tgz", "http://127.0.0.1/a/b.tgz"),
        ("--remote_path=http://127.0.0.1 --ftp_port=21 --fs_ugi=a,b", "http://127.0.0.1/model.tar"),
        ("--type=ftp --ftp_host=127.0.0.1 --ftp_port=1 --remote_path=/", "ftp://127.0.0.1:1//model.tar"),
        ("--remote_path=ftp://me:secret@127.0.0.1/a%20b", "ftp://127.0.0.1:21/a b/model.tar"),
        ("--type=afs --hadoop_bin=true --fs_name=afs://fs:1 --remote_path=/a", "afs://fs:1/a/model.tar"),
        ("--hadoop_bin=true --remote_path=hdfs:///a", "hdfs:///a/model.tar"),
        ("--remote_path=/mnt/a", "/mnt/a/model.tar"),
        ("--remote_path=file:///mnt/a%20b/", "/mnt/a b/model.tar"),
    ],
)
def test_where_the_release_is_looked_for(arguments, location):
    source = flags.parse(arguments.split()).models[0].source
    assert open_remote(source).locate(source.model_name) == location


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--type=ftp --ftp_password=secret --remote_path=a", "give --ftp_host"),
        ("--type=hdfs --hadoop_bin=./missing --remote_path=a", "as --hadoop_bin"),
        ("--remote_path=file://host/a", "three slashes"),
        ("--remote_path=./deploy_model", "is the remote itself"),
        ("--remote_path=/a --public_key=missing", "No such file"),
        ("--remote_path=/a --header=secret", "NAME: VALUE"),
        ("--remote_path=/a --ftp_password=${NOT_SET}", "NOT_SET is not set"),
        ("--remote_path=/a --ftp_pasword secret", "unrecognized arguments: --ftp_pasword"),
        ("--remote_path=/a --ftp_p=secret", "ambiguous"),
        ("--interval=1", "give --remote_path"),
        ("--remote_path=models/", "give --general_host"),
        ("--remote_path=sftp://me:secret@127.0.0.1/a", "sftp:// is not supported"),
        ("--remote_path=http://me:secret/1@127.0.0.1/a", "no valid host"),
        ("--remote_path=a --interval=0", "above 0"),
        ("--remote_path=a --interval=nan", "above 0"),
        ("--remote_path=a --unpacked_filename=../a", "inside the tar"),
        ("--remote_path=a --hots=me:secret@127.0.0.1", "unrecognized"),
    ],
)
def test_a_refusal_says_why_and_touches_nothing(arguments, message, capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(logging.getLogger("monitor"), "handlers", [])  # main replaces them
    with pytest.raises(SystemExit) as stopped:
        raise SystemExit(main(arguments.split()))
    output = capsys.readouterr().err
    assert stopped.value.code != 0
    assert message in output
    assert "secret" not in output
    assert list(tmp_path.iterdir()) == []


def test_redaction_keeps_the_rest_of_the_line():
    line = "cannot fetch https://me:p@ss@127.0.0.1:1/a.tar?sig=1&b=2 (refused)"
    assert redact(line) == "cannot fetch https://***@127.0.0.1:1/a.tar?*** (refused)"


def test_waits_are_spread_and_bounded():
    waits = {jittered(10) for _ in range(50)}
    assert len(waits) > 1
    assert all(8 <= wait <= 12 for wait in waits)
    assert 48 <= backoff(10, failures=10_000, longest=60) <= 72
    assert backoff(3600, failures=1, longest=60) >= 0.8 * 3600

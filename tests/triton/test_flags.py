import pytest

from serving.commands.triton import main
from serving.dialects.triton.settings import build_parser, read_settings, server_config


def configure(repository, *flags):
    return server_config(build_parser("triton").parse_args([f"--model-repository={repository}", *flags]))


def test_the_defaults_are_tritons_and_let_no_client_in(repository):
    config = configure(repository)
    ports = [(each.role, each.host, each.port) for each in config.listeners]
    assert ports == [("http", "0.0.0.0", 8000), ("grpc", "0.0.0.0", 8001), ("metrics", "0.0.0.0", 8002)]
    settings = read_settings(config)
    assert (settings.control_mode, settings.poll_seconds, settings.server_id) == ("none", 0, "triton")
    assert settings.exit_on_error and settings.strict_readiness and settings.options.auto_complete
    assert not (settings.allow_client_code or settings.allow_client_shm)


def test_a_real_command_line_is_understood(repository):
    flags = """--strict-model-config=true --log-verbose 1 --allow-grpc=false --http-address 127.0.0.1
        --backend-config=python,shm-default-byte-size=1 --backend-config=default-max-batch-size=9
        --pinned-memory-pool-byte-size=1 --grpc-use-ssl=false --cache-config local,size=1024
        --model-control-mode=poll --exit-timeout-secs=5 --canary 10 --max-drift=0.1"""
    config = configure(repository, *flags.split())
    settings = read_settings(config)
    assert [(each.role, each.host) for each in config.listeners] == [
        ("http", "127.0.0.1"),
        ("metrics", "127.0.0.1"),
    ]
    assert (config.cache_bytes, config.drain_seconds, config.policy.canary) == (1024, 5, 10)
    assert (settings.poll_seconds, settings.options.default_max_batch_size) == (15, 9)
    assert not settings.options.auto_complete
    assert settings.idle_flags == (
        "--pinned-memory-pool-byte-size",
        "--backend-config=python,shm-default-byte-size",
    )


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--grpc-use-ssl=1", "needs --grpc-server-cert and --grpc-server-key"),
        ("--http-restricted-api=model-repository:key", "has the form KIND"),
        ("--grpc-restricted-protocol=wealth:key=value", "knows no 'wealth'"),
        ("--load-model=m", "needs --model-control-mode=explicit"),
        ("--model-repository=s3://bucket/models", "hotserve monitor"),
        ("--model-repository=missing", "takes a folder"),
        ("--grpc-port=8000", "must differ"),
        ("--cache-config=redis,host=cache", "only local,size=BYTES"),
        ("--exit-on-error=maybe", "neither true nor false"),
        ("--http-header-forward-pattern=(", "no regular expression"),
    ],
)
def test_what_cannot_be_honoured_refuses_to_start(repository, capsys, monkeypatch, flag, words):
    monkeypatch.setattr("serving.supervisor.supervisor.serve", lambda _: pytest.fail("it started"))
    with pytest.raises(SystemExit):
        main([f"--model-repository={repository}", flag])
    assert words in capsys.readouterr().err

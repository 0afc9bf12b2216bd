"""`triton`: serves model repositories, in place of `tritonserver`."""

import os
from collections.abc import Sequence

from serving.commands.help_text import add_examples
from serving.dialects.table import command_line_of


def main(argv: Sequence[str] | None = None, program: str = "hotserve triton") -> int:
    command_line = command_line_of("triton")
    parser = command_line.build_parser(program)
    add_examples(
        parser,
        "--model-repository=models",
        "--model-repository=models --model-control-mode=poll   # follows changes",
        usage="--model-repository DIR [options]",
    )
    flags = parser.parse_args(argv)
    try:
        config = command_line.server_config(flags)
        if flags.log_file:  # every child inherits it
            os.dup2(os.open(flags.log_file, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666), 2)
    except (ValueError, OSError) as error:
        parser.error(str(error))
    from serving.supervisor.supervisor import serve  # only now, so that `--help` is quick

    return serve(config)

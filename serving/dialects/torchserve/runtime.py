"""Hosts a handler. Its context is TorchServe's own class, but nothing here makes it import torch."""

import logging
import os
import re
import sys
import time
import traceback
from pathlib import Path

import msgspec
import yaml

from serving.core.declaration import Declaration, QueuePolicy, Rerun, Schedule, SequencePolicy
from serving.core.errors import ContentFault, EnvironmentFault, LoadError
from serving.core.extras import advice
from serving.core.request import Request
from serving.core.runtime import Host, HostedCode
from serving.core.spec import ModelFiles, ModelSpec
from serving.dialects.torchserve import layout
from serving.dialects.torchserve.handlers import load_handler
from serving.dialects.torchserve.model_config import ModelSettings

_IDLE_MILLISECONDS = 60_000  # for sequences, unless the model says otherwise
_EXTRAS = {
    "ts": "torchserve",
    "torch": "torch",
    "torchvision": "torchserve-vision",
    "captum": "torchserve-vision",
}


def declare(files: ModelFiles, spec: ModelSpec) -> Declaration:
    settings = layout.settings_of(files)
    config, sequences = settings.config, None
    if config.sequence_batching or config.continuous_batching:
        slots = max(config.max_num_sequence, config.batch_size)
        idle_seconds = (config.sequence_max_idle_m_sec or _IDLE_MILLISECONDS) / 1000
        sequences = SequencePolicy(slots, idle_seconds, False, iterative=config.continuous_batching)
    schedule = Schedule(
        max_rows=config.batch_size,
        has_rows=False,
        # A continuous batch would wait again before each of its steps.
        delay=0.0 if config.continuous_batching else (config.max_batch_delay or 0) / 1000,
        policy=QueuePolicy(config.job_queue_size, config.client_timeout_in_mills / 1000),
        sequences=sequences,
    )
    usual: Rerun = "never" if "streams" in settings.traits else "vetting"
    rerun: Rerun = "never" if sequences else config.rerun or usual
    return Declaration(
        "torchserve",
        spec,
        details=files.settings,
        schedule=schedule,
        rerun=rerun,
        cacheable=False,
        run_timeout=config.response_timeout,
        notes=settings.notes,
    )


def warmups(folder: Path, files: ModelFiles, declaration: Declaration) -> list[Request]:
    return []


def python_path(folder: Path, files: ModelFiles) -> list[Path]:
    return [folder / layout.PACKAGES] if (folder / layout.PACKAGES).is_dir() else []


def host(folder: Path, files: ModelFiles, host: Host) -> HostedCode:
    model_dir, settings = folder / layout.ARCHIVE, layout.settings_of(files)
    _prepare_process(model_dir, settings)
    try:
        return _start(model_dir, settings, declare(files, ModelSpec((), ())), host)
    except LoadError:
        raise
    except (Exception, SystemExit) as error:
        text = _as_told(error).replace(str(model_dir), str(folder))
        if isinstance(error, ModuleNotFoundError) and error.name in _EXTRAS:
            raise EnvironmentFault(f"{text}; {advice(_EXTRAS[error.name])}") from None
        is_passing = isinstance(error, MemoryError) or "out of memory" in str(error).lower()
        raise (EnvironmentFault if is_passing else ContentFault)(text) from None


def _start(model_dir: Path, settings: ModelSettings, declaration: Declaration, host: Host) -> HostedCode:
    # Only now, so that a missing package is reported as a failed load.
    import ts
    from ts.context import Context

    from serving.dialects.torchserve.handler_metrics import HandlerMetrics
    from serving.dialects.torchserve.service import Service

    started, manifest = time.monotonic(), model_dir / layout.MANIFEST
    metrics = HandlerMetrics(settings.name, settings.options.metrics_config)
    config = yaml.safe_load((model_dir / settings.config_file).read_bytes()) if settings.config_file else {}
    context = Context(
        settings.name,
        str(model_dir),
        msgspec.json.decode(manifest.read_text("utf-8-sig")) if manifest.exists() else None,
        settings.config.batch_size,
        host.options.gpu,
        ts.__version__,
        settings.options.limit_max_image_pixels,
        metrics,
        config or {},
    )
    logging.getLogger().setLevel(logging.INFO)  # as handlers expect
    handle = load_handler(model_dir, settings.handler, settings.envelope, context)
    metrics.note_load(f"W-{9000 + host.slot}-{settings.name}_{settings.version}", time.monotonic() - started)
    return Service(declaration, settings, handle, context, metrics)


def _prepare_process(model_dir: Path, settings: ModelSettings) -> None:
    options = settings.options
    for name in [name for name in os.environ if re.fullmatch(options.blacklist_env_vars, name)]:
        del os.environ[name]
    os.environ.update(
        TS_REQUEST_SEQUENCE_ID=options.ts_header_key_sequence_id,
        TS_REQUEST_SEQUENCE_START=options.ts_header_key_sequence_start,
        TS_REQUEST_SEQUENCE_END=options.ts_header_key_sequence_end,
        TS_IPEX_ENABLE=str(options.ipex_enable).lower(),
    )
    # BaseHandler imports ONNX Runtime and OpenVINO wherever they are installed. Neither may call home, and
    # OpenVINO's torch.compile backend takes seconds to import. None in sys.modules makes an import fail.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    hidden = ["openvino_telemetry"] + ["openvino.torch"] * ("openvino" not in settings.traits)
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    logging.getLogger("ts").setLevel(logging.ERROR)  # it warns of every optional package that is missing
    os.chdir(model_dir)
    sys.path.insert(0, str(model_dir))


def _as_told(error: BaseException) -> str:
    """The error, and then the frames that are not ours."""
    ours = str(Path(__file__).parent)
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if not frame.filename.startswith((ours, "<frozen"))]
    theirs = [frame for frame in theirs if "importlib" not in frame.filename]
    return "".join([*traceback.format_exception_only(error), *traceback.format_list(theirs)]).rstrip()

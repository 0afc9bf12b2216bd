"""From a script's ops and its config to a server's config. Every fault is a `ValueError` for the user."""

from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Any

import msgspec

from serving.core.config import Limits, Listener, ServerConfig
from serving.core.fleet import Slots
from serving.core.observation import Observation
from serving.core.options import EngineOptions
from serving.core.policy import ReleasePolicy
from serving.core.security import checked_security
from serving.dialects.paddle.pipeline.config import (
    ConfigReader,
    DagConfig,
    ModelConfig,
    OpConfig,
    PipelineConfig,
)
from serving.dialects.paddle.pipeline.ops import Op, RequestOp, ResponseOp
from serving.dialects.paddle.pipeline.plan import DIALECT, READER, OpPlan, Plan, Remote, Script, Settings
from serving.dialects.paddle.settings import GPU_LANES, METRIC_NAMES, Folder, parse_gpu_ids
from serving.machine import absolute, default_gateways, server_home, state_folder, usable_cores

_BY_DEVICES, _CPU, _GPU, _TENSORRT = -1, 0, 1, 2
_MIN_LANES = 4


def ops_before(last: Op) -> dict[str, Op]:
    """Every op that leads to it, by name, each after those that it follows."""
    follows: dict[Op, list[Op]] = {}
    waiting = list(last.get_input_ops())
    while waiting:
        if (op := waiting.pop()) not in follows:
            follows[op] = op.get_input_ops()
            waiting += follows[op]
    try:
        ordered = list(TopologicalSorter(follows).static_order())
    except CycleError as cycle:
        raise ValueError(f"the ops form a cycle: {' -> '.join(op.name for op in cycle.args[1])}") from None
    ops: dict[str, Op] = {}
    for op in ordered:
        if ops.setdefault(op.name, op) is not op:
            raise ValueError(f"two ops are called {op.name!r}")
        if not op.get_input_ops() and not isinstance(op, RequestOp):
            raise ValueError(f"op {op.name!r} has no input_ops; the first ops follow the RequestOp")
    return ops


def server_config(
    name: str | None, response_op: ResponseOp, given: Mapping[str, Any], script: Script
) -> ServerConfig:
    reader = ConfigReader()
    config, observation = reader.read_beside(given, PipelineConfig, Observation)
    dag = reader.read(config.dag, DagConfig, "dag.")
    port = config.http_port or config.rpc_port
    if port is None or config.http_port == config.rpc_port:
        raise ValueError("the config needs an http_port or an rpc_port, and the two must differ")
    ops = _plan_ops(name or DIALECT, response_op, config, reader)
    plan = Plan(name, script.path, ops, tuple(reader.notes()))
    gpus = {slot.gpu for op in ops if op.model for slot in op.model.slots if slot.gpu is not None}
    ports = ((config.http_port, False), (config.rpc_port, True))
    return ServerConfig(
        dialect=DIALECT,
        settings=msgspec.msgpack.encode(Settings(plan, script)),
        port=port,
        listeners=tuple(Listener("prediction", config.host, at, (DIALECT,), rpc) for at, rpc in ports if at),
        state_folder=str(state_folder(port)),
        home=server_home(),
        gateways=config.gateways or default_gateways(bool(gpus)),
        gpus=tuple(sorted(gpus)),
        metrics_port=dag.prometheus_port if dag.enable_prometheus else None,
        metric_names=METRIC_NAMES,
        limits=Limits(
            max_queue=config.max_queue,
            request_timeout=config.request_timeout,
            run_timeout=config.run_timeout,
            load_timeout=config.load_timeout,
            max_connections=config.max_connections,
        ),
        policy=ReleasePolicy(max_drift=config.max_drift, keep_versions=config.keep_versions),
        observation=observation.checked(),
        stop_delay=config.stop_delay,
        security=checked_security(
            config.tls_cert, config.tls_key, config.tls_client_ca, config.token_file, config.admin_token_file
        ),
    )


def _plan_ops(
    service: str, response_op: ResponseOp, config: PipelineConfig, reader: ConfigReader
) -> tuple[OpPlan, ...]:
    if len(response_op.get_input_ops()) != 1:
        raise ValueError("the ResponseOp must follow exactly one op")
    (last,), ops = response_op.get_input_ops(), ops_before(response_op)
    for unknown in sorted(config.op.keys() - ops.keys()):
        reader.pass_over(f"op.{unknown}")
    first_ops = [op for op in ops.values() if ops[READER] in op.get_input_ops()]
    # A user's RequestOp must run once for each request. Ours may as well run in each op that needs it.
    is_apart = not first_ops or (len(first_ops) > 1 and type(ops[READER]) is not RequestOp)
    plans = [OpPlan(READER, (), True, answers=not first_ops)] if is_apart else []
    for name, op in ops.items():
        for target in op.get_jump_to_ops():
            if target is not response_op and (target not in ops.values() or name not in ops_before(target)):
                raise ValueError(f"op {name!r} jumps to {target.name!r}, which does not come after it")
        if name != READER:
            follows = tuple(each.name for each in op.get_input_ops() if is_apart or each.name != READER)
            plan = OpPlan(name, follows, op in first_ops and not is_apart, answers=op is last)
            in_code = {key: value for key, value in op._given_settings.items() if value is not None}
            plans.append(_configured(plan, service, (config.op.get(name) or {}) | in_code, reader))
    return tuple(plans)


def _configured(plan: OpPlan, service: str, given: Mapping[str, Any], reader: ConfigReader) -> OpPlan:
    where = f"op.{plan.name}."
    op = reader.read(given, OpConfig, where)
    local = reader.read(op.local_service_conf, ModelConfig, f"{where}local_service_conf.")
    if op.use_encryption_model:
        raise ValueError(f"{where}use_encryption_model is not supported; publish the model unencrypted")
    model = remote = None
    if op.server_endpoints:
        if op.client_type not in ("brpc", "grpc"):
            raise ValueError(f"{where}client_type {op.client_type} is not supported with server_endpoints")
        remote = Remote(op.server_endpoints, op.client_config)
    elif local.model_config:
        folder = str(absolute(local.model_config))
        model = Folder(f"{service}.{plan.name}.model", folder, _slots(op, local, where))
    return msgspec.structs.replace(
        plan,
        concurrency=op.concurrency,
        timeout=max(op.timeout, 0) / 1000,
        attempts=max(op.retry, 1),
        batch_size=op.batch_size,
        batch_delay=max(op.auto_batching_timeout, 0) / 1000,
        fetch_list=local.fetch_list or op.fetch_list,
        fetch_by_alias=local.client_type != "local_predictor",
        model=model,
        remote=remote,
    )


def _slots(op: OpConfig, local: ModelConfig, where: str) -> Slots:
    if local.device_type not in (_BY_DEVICES, _CPU, _GPU, _TENSORRT):
        raise ValueError(f"{where}local_service_conf.device_type {local.device_type} is not supported")
    devices = "" if local.device_type == _CPU else str(local.devices)
    try:
        gpus = parse_gpu_ids(devices or ("0" if local.device_type in (_GPU, _TENSORRT) else ""))
    except ValueError as error:
        raise ValueError(str(error).replace("--gpu_ids", f"{where}local_service_conf.devices")) from None
    # Threads within a run pay only on cores that the op's other workers leave idle.
    math_threads = min(local.thread_num, max(1, usable_cores() // op.concurrency))
    cpu_lanes = min(usable_cores() // math_threads, max(op.concurrency * op.batch_size, _MIN_LANES))
    return tuple(
        EngineOptions(
            gpu=gpu,
            engine=None if local.engine == "auto" else local.engine,
            precision=local.precision,
            lanes=cpu_lanes if gpu is None else GPU_LANES,
            math_threads=math_threads,
            memory_optim=local.mem_optim,
            use_trt=local.device_type == _TENSORRT,
            trt_calibration=local.use_calib,
            trt_min_subgraph_size=local.min_subgraph_size,
        )
        for gpu in gpus
    )

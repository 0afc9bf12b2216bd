"""The documents that list and describe models and workflows."""

import contextlib
import time
from typing import Any

import psutil

from serving.core.fleet import ModelState, WorkerState
from serving.dialects.torchserve.catalog import Catalog, track_of
from serving.dialects.torchserve.messages import WORKFLOWS, Describe, List
from serving.dialects.torchserve.registry import Registration, Registry, Workflow

_PAGE = 100
_FIRST_WORKER_ID = 9000


def list_models(registry: Registry, call: List) -> dict[str, Any]:
    return _page("model", {name: registry.find(name, "").call.url for name in registry.models}, call)


def list_workflows(registry: Registry, call: List) -> dict[str, Any]:
    return _page("workflow", {name: each.call.url for name, each in registry.workflows.items()}, call)


def _page(kind: str, urls: dict[str, str], call: List) -> dict[str, Any]:
    first = call.next_page_token
    end = first + (min(call.limit, _PAGE) or _PAGE)
    entries = [{f"{kind}Name": name, **_if_any(f"{kind}Url", urls[name])} for name in sorted(urls)[first:end]]
    return ({"nextPageToken": str(end)} if end <= len(urls) else {}) | {f"{kind}s": entries}


def _if_any(key: str, value: object) -> dict[str, object]:
    return {key: value} if value else {}


def describe_workflow(workflow: Workflow, overview: list[ModelState]) -> list[dict[str, Any]]:
    plan = workflow.planned
    names = [WORKFLOWS + plan.name, *(model for model, _ in plan.graph.routes)]
    problems = [
        track.problem if state.name == names[0] else f"{state.name}: {track.problem}"
        for state in overview
        for track in state.tracks
        if state.name in names and track.problem
    ]
    return [
        {
            "workflowName": plan.name,
            "workflowUrl": workflow.call.url,
            "minWorkers": plan.shared.min_workers,
            "maxWorkers": plan.shared.max_workers,
            "batchSize": plan.shared.batch_size,
            "maxBatchDelay": plan.shared.max_batch_delay,
            "workflowDag": plan.dag,
            **_if_any("problem", "\n".join(problems)),
        }
    ]


def describe(catalog: Catalog, call: Describe, overview: list[ModelState]) -> list[dict[str, Any]]:
    registry = catalog.registry
    name, is_all = call.model_name, call.model_version == "all"
    found = registry.find(name, "" if is_all else call.model_version)
    state = next((each for each in overview if each.name == name), ModelState(name, None, [], {}, {}))
    return [
        _version(each, state, bool(catalog.gpus)) for each in (registry.models[name] if is_all else [found])
    ]


def _version(registration: Registration, state: ModelState, has_gpus: bool) -> dict[str, Any]:
    config, track = registration.settings.config, track_of(registration, state)
    workers = [each for each in track.workers if each.state in ("loading", "live")] if track else []
    pending = state.pending.get(registration.version, 0)
    problem = track.problem if track else registration.archive_problem or registration.load_problem
    return {
        "modelName": registration.name,
        "modelVersion": registration.version,
        **_if_any("modelUrl", registration.call.url),
        "runtime": registration.settings.runtime,
        "minWorkers": registration.min_workers,
        "maxWorkers": registration.max_workers,
        "batchSize": config.batch_size,
        "maxBatchDelay": config.max_batch_delay,
        "responseTimeout": config.response_timeout,
        "startupTimeout": config.startup_timeout,
        "maxRetryTimeoutInSec": config.max_retry_timeout_in_sec or 300,
        "clientTimeoutInMills": config.client_timeout_in_mills,
        "parallelType": config.parallel_type,
        "parallelLevel": 0,
        "deviceType": "gpu" if has_gpus and config.device_type.lower() != "cpu" else "cpu",
        **_if_any("deviceIds", config.device_ids),
        "continuousBatching": config.continuous_batching,
        "useJobTicket": config.use_job_ticket,
        "useVenv": config.use_venv,
        "stateful": config.sequence_batching,
        "sequenceMaxIdleMSec": config.sequence_max_idle_m_sec,
        "sequenceTimeoutMSec": config.sequence_timeout_m_sec,
        "maxNumSequence": config.max_num_sequence,
        "maxSequenceJobQueueSize": config.max_sequence_job_queue_size,
        "loadedAtStartup": registration.at_start,
        "workers": [_worker(number, each) for number, each in enumerate(workers, _FIRST_WORKER_ID)],
        "jobQueueStatus": {
            "remainingCapacity": max(0, config.job_queue_size - pending),
            "pendingRequests": pending,
        },
        **_if_any("problem", problem),
    }


def _worker(number: int, worker: WorkerState) -> dict[str, Any]:
    memory = 0
    with contextlib.suppress(psutil.Error):
        memory = psutil.Process(worker.pid).memory_info().rss if worker.pid else 0
    return {
        "id": str(number),
        "startTime": time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime(worker.started_at)),
        "status": "READY" if worker.state == "live" else "UNLOADING",  # TorchServe's word for all else
        "memoryUsage": memory,
        "pid": worker.pid or -1,
        "gpu": worker.gpu is not None,
        "gpuUsage": "N/A",
    }

"""The OpenAPI descriptions. A call's parameters are those of its message."""

from typing import Any

import msgspec

from serving.core.dialect import HttpExchange
from serving.dialects.torchserve import messages
from serving.dialects.torchserve.errors import wrong_method
from serving.dialects.torchserve.rest import Rest

Document = dict[str, Any]

_TYPES = {int: "integer", int | None: "integer", bool: "boolean"}
_ANY_BODY = {"content": {"*/*": {"schema": {"type": "string", "format": "binary"}}}}
_ERROR = {
    "type": "object",
    "properties": {"code": {"type": "integer"}, "type": {"type": "string"}, "message": {"type": "string"}},
}
_RESPONSES = {
    "200": {"description": "Success"},
    "default": {"description": "An error", "content": {"application/json": {"schema": _ERROR}}},
}
_MODEL, _VERSION = "{model_name}", "{model_name}/{model_version}"
_WORKFLOW = "{workflow_name}"

_Operation = tuple[str, str, str, str, type[messages.Question] | None]  # method, path, id, summary, message


def _document(title: str, *operations: _Operation) -> Document:
    paths: dict[str, Document] = {}
    for method, path, name, summary, message in operations:
        in_path = [each for each in ("model_name", "model_version", "workflow_name") if f"{{{each}}}" in path]
        parameters = [
            {"in": "path", "name": each, "required": True, "schema": {"type": "string"}} for each in in_path
        ]
        parameters += [
            {"in": "query", "name": field.name, "schema": {"type": _TYPES.get(field.type, "string")}}
            for field in (msgspec.structs.fields(message) if message else ())
            if field.name not in (*in_path, "model_version")
        ]
        operation = {
            "operationId": name,
            "summary": summary,
            "parameters": parameters,
            "responses": _RESPONSES,
        }
        takes_body = method == "post" and message is None
        paths.setdefault(path, {})[method] = operation | ({"requestBody": _ANY_BODY} if takes_body else {})
    return {"openapi": "3.0.1", "info": {"title": title, "version": "0.12.0"}, "paths": paths}


INFERENCE = _document(
    "TorchServe APIs",
    ("options", "/", "apiDescription", "This description", None),
    ("get", "/ping", "ping", "Whether no model has failed", None),
    ("post", f"/predictions/{_MODEL}", "predictions", "Predict with the default version", None),
    ("post", f"/predictions/{_VERSION}", "version_predictions", "Predict with a version", None),
    ("post", f"/explanations/{_MODEL}", "explanations", "Explain with the default version", None),
    ("post", f"/explanations/{_VERSION}", "version_explanations", "Explain with a version", None),
    ("post", f"/v1/models/{_MODEL}:predict", "kserve_predict", "Predict, at KServe's v1 path", None),
    ("post", f"/v2/models/{_MODEL}/infer", "kserve_infer", "Predict, at KServe's v2 path", None),
    ("post", f"/wfpredict/{_WORKFLOW}", "workflow_predictions", "Run a workflow", None),
)
MANAGEMENT = _document(
    "TorchServe APIs",
    ("options", "/", "apiDescription", "This description", None),
    ("get", "/models", "listModels", "List the models", messages.List),
    ("post", "/models", "registerModel", "Register an archive", messages.Register),
    ("get", f"/models/{_MODEL}", "describeModel", "Describe the default version", messages.Describe),
    ("put", f"/models/{_MODEL}", "setAutoScale", "Set the default version's workers", messages.Scale),
    ("delete", f"/models/{_MODEL}", "unregisterModel", "Unregister the only version", messages.Unregister),
    ("get", f"/models/{_VERSION}", "versionDescribeModel", "Describe a version, or all", messages.Describe),
    ("put", f"/models/{_VERSION}", "versionSetAutoScale", "Set a version's workers", messages.Scale),
    ("delete", f"/models/{_VERSION}", "versionUnregisterModel", "Unregister a version", messages.Unregister),
    (
        "put",
        f"/models/{_VERSION}/set-default",
        "setDefault",
        "Make a version the default",
        messages.SetDefault,
    ),
    ("get", "/workflows", "listWorkflows", "List the workflows", messages.ListWorkflows),
    ("post", "/workflows", "registerWorkflow", "Register a workflow", messages.RegisterWorkflow),
    ("get", f"/workflows/{_WORKFLOW}", "describeWorkflow", "Describe a workflow", None),
    ("delete", f"/workflows/{_WORKFLOW}", "unregisterWorkflow", "Unregister a workflow", None),
    ("get", "/token", "token", "Renew a key", messages.RenewKey),
)


def of_model(model: str) -> Document:
    return _document(f"RESTful API for: {model}", ("post", f"/predictions/{model}", model, "Predict", None))


def send(rest: Rest, document: Document, takes_any_method: bool, exchange: HttpExchange) -> None:
    if not takes_any_method and exchange.method != b"OPTIONS":
        raise wrong_method()
    rest.send_json(exchange, document)

"""A model's say over which other models are loaded."""

from collections.abc import Mapping

from serving.core.errors import ServingError
from serving.dialects.triton import questions
from serving.dialects.triton.python_backend.context import context
from serving.dialects.triton.python_backend.errors import TritonModelException
from serving.dialects.triton.python_backend.text import as_text


def load_model(model_name: str, config: str = "", files: Mapping[str, bytes] | None = None) -> None:
    parameters: questions.ControlParameters = {**(files or {})}
    if config:
        parameters["config"] = config
    _ask(questions.Load(as_text(model_name), parameters))


def unload_model(model_name: str, unload_dependents: bool = False) -> None:
    _ask(questions.Unload(as_text(model_name), {"unload_dependents": unload_dependents}))


def is_model_ready(model_name: str, model_version: str = "") -> bool:
    entries = questions.decode(_ask(questions.Index(ready=True)), questions.IndexAnswer)
    name, version = as_text(model_name), as_text(model_version)
    return any(entry.name == name and version in ("", entry.version) for entry in entries)


def _ask(question: questions.Question) -> bytes:
    try:
        return context.host.ask(questions.encode(question))
    except ServingError as error:
        raise TritonModelException(str(error)) from None

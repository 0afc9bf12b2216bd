"""A call to a model, as one line for a POSIX shell."""

import shlex
from urllib.parse import quote

from serving.client import v2
from serving.commands.inspect.trying import Tried, is_sent_as_zeros
from serving.core.inspection import Found


def curl_call(found: Found, tried: Tried, url: str) -> str:
    """If its inputs are unknown, the call asks the server for them."""
    if found.upload:
        return shlex.join(["curl", f"{url}/predictions/{quote(found.name, safe='')}", "-T", found.upload])
    model = url + v2.model_path(found.name)
    if tried.inputs is None or tried.spec is None or not all(map(v2.has_type, tried.inputs.values())):
        return shlex.join(["curl", model])
    if found.streams:
        fields = {name: v2.values_of(array) for name, array in tried.inputs.items()}
        return shlex.join(["curl", f"{model}/generate_stream", "-d", v2.to_json(fields)])
    curl, parameters = ["curl", f"{model}/infer"], dict(found.parameters or {})
    if any(own.dtype == dtype.name for own in tried.spec.outputs for dtype in v2.BINARY_ONLY):
        curl += ["--output", "reply.bin"]
        parameters["binary_data_output"] = True
    zeros = [name for name, array in tried.inputs.items() if is_sent_as_zeros(array)]
    body = v2.encode(tried.inputs, zeros, parameters)
    if not zeros:
        return shlex.join([*curl, "-d", body.text])
    curl += [part for name, value in body.headers.items() for part in ("-H", f"{name}: {value}")]
    source = f"{{ printf %s {shlex.quote(body.text)}; head -c {len(body.binary)} /dev/zero; }}"
    return f"{source} | {shlex.join(curl)} --data-binary @-"

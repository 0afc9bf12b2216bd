"""For continuous batching: one number of each request in each call."""

left = {}


def handle(data, context):
    if data is None:
        return None
    ids = list(context.request_ids.values())
    for request_id, row in zip(ids, data, strict=True):
        left[request_id] = left.get(request_id) or int(row["body"]) + 1
        left[request_id] -= 1
    context.stopping_criteria = [lambda result: result == "1;"] * len(ids)
    return [f"{left[request_id]};" for request_id in ids]

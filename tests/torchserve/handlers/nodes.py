"""A workflow's functions."""

RELEASE = "1"


def first(data, context):
    return data and [RELEASE] * len(data)


def show(data, context):
    return data and [
        {
            "data": {name: repr(row[name]) for name in sorted(row)},
            "note": context.get_request_header(i, "X-Note"),
        }
        for i, row in enumerate(data)
    ]


def join(data, context):
    return data and [" ".join(f"{name}={row[name].decode()}" for name in sorted(row)) for row in data]


def passed(data, context):
    return data and [row["body"] for row in data]


also = show

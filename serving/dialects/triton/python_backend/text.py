"""Wherever a model may pass a string, it may pass `bytes`, as it finds them in its string tensors."""


def as_text(value: object) -> str:
    """Fit for any wire, which a lone surrogate is not."""
    encoded = value if isinstance(value, bytes) else str(value).encode(errors="backslashreplace")
    return encoded.decode(errors="backslashreplace")

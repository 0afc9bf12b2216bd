"""Text from models and servers, on its way to a terminal."""

_CONTROL_CHARACTERS = {code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160)) if code != 10}


def harmless(text: str) -> str:
    """Control characters, but for line breaks, are shown and not obeyed."""
    return text.translate(_CONTROL_CHARACTERS).encode(errors="backslashreplace").decode()

"""Each module has a `check(choices)`, which builds a message, reads it, damages it and reads it again."""

import importlib
import pkgutil
from collections.abc import Callable

from tests.fuzz.choices import Choices

NAMES = sorted(module.name for module in pkgutil.iter_modules(__path__))


def load(name: str) -> Callable[[bytes], None]:
    check = importlib.import_module(f"{__name__}.{name}").check
    return lambda data: check(Choices(data))

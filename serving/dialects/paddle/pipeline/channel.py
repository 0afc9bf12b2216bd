"""An op's result and the error numbers, under the names that users' scripts know."""

import enum
from dataclasses import dataclass
from typing import Any

import numpy as np

Data = dict[str, Any]


class ChannelDataErrcode(enum.Enum):
    OK = 0
    NOT_IMPLEMENTED = 3000
    CLOSED_ERROR = 3001
    NO_SERVICE = 3002
    INIT_ERROR = 3003
    CONF_ERROR = 4000
    INPUT_PARAMS_ERROR = 5000
    TIMEOUT = 6000
    TYPE_ERROR = 7000
    RPC_PACKAGE_ERROR = 8000
    CLIENT_ERROR = 9000
    UNKNOW = 10000
    PRODUCT_ERROR = 50


class ProductErrCode(enum.Enum):
    """To be subclassed, with a service's own numbers."""


class ChannelDataType(enum.Enum):
    DICT = 0
    CHANNEL_NPDATA = 1
    ERROR = 2


def number_of(code: int | enum.Enum) -> int:
    return int(code.value if isinstance(code, enum.Enum) else code)


class CustomException(Exception):
    """Fails one request with this `err_no`."""

    def __init__(self, exceptionCode: int | enum.Enum, errorMsg: str, isSendToUser: bool = False) -> None:
        super().__init__(errorMsg)
        self.error_code = number_of(exceptionCode)


class ProductError(CustomException):
    """A hook returned an error code of the service's own."""


@dataclass
class ChannelData:
    id: int
    log_id: int
    data: Data | None = None
    error_code: int = 0
    error_info: str = ""
    prod_error_code: int | None = None
    prod_error_info: str | None = None
    jump_from: str = ""  # if set, only the ops in `jump_to` take it, and the others pass it on
    jump_to: tuple[str, ...] = ()

    def parse(self) -> Data:
        return self.data or {}

    @property
    def datatype(self) -> int:
        if self.error_code:
            return ChannelDataType.ERROR.value
        is_arrays = all(map(_counts_as_array, self.parse().values()))
        return ChannelDataType.CHANNEL_NPDATA.value if is_arrays else ChannelDataType.DICT.value

    npdata = dictdata = property(parse)


def _counts_as_array(value: object) -> bool:
    is_strings = isinstance(value, list) and all(isinstance(first, str) for first in value[:1])
    return is_strings or isinstance(value, np.ndarray)

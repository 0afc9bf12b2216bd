"""The Triton dialect's part of a worker."""

from serving.dialects.triton.declaring import declare
from serving.dialects.triton.hosting import host, python_path
from serving.dialects.triton.warmups import warmups

__all__ = ["declare", "host", "python_path", "warmups"]

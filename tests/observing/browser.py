"""Debian's Chromium, which reaches for nothing by itself."""

import contextlib

from playwright.sync_api import expect, sync_playwright

from tests.observing.helpers import program
from tests.support.program import PATIENCE

_FLAGS = """--disable-gpu --disable-quic --no-first-run --disable-background-networking
    --disable-component-update --disable-sync --no-proxy-server"""


@contextlib.contextmanager
def open_page(**options):
    path = program("chromium")
    expect.set_options(timeout=PATIENCE * 1000)
    with (
        sync_playwright() as driver,
        driver.chromium.launch(executable_path=path, args=_FLAGS.split()) as own,
    ):
        yield own.new_page(**options)

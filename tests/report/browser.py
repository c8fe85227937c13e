"""Headless Chromium, kept off the network."""

import contextlib
import os
import shutil

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextlib.contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    path = shutil.which("chromium")
    assert path, "These tests need chromium on PATH."
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0  # Chromium's sandbox does not start as root.
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=QUIET, chromium_sandbox=not is_root)
        yield browser
        browser.close()

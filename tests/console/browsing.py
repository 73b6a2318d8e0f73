"""Headless Chromium."""

import os

from selenium.webdriver import Chrome, ChromeOptions, ChromeService

from tests.programs import need_program

FLAGS = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"


def open_browser():
    chromium, driver = need_program("chromium"), need_program("chromedriver")
    options = ChromeOptions()
    options.binary_location = chromium
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    flags = [*FLAGS.split(), "disable-sync", "disable-dev-shm-usage", "window-size=1440,1000"]
    for flag in flags + ["no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0):  # root cannot have one
        options.add_argument(f"--{flag}")
    return Chrome(options, ChromeService(driver))

"""Headless Chromium."""

import os
import shutil

from selenium.webdriver import Chrome, ChromeOptions, ChromeService

FLAGS = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"


def open_browser():
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    assert chromium and driver, "install Debian's chromium and chromium-driver"
    options = ChromeOptions()
    options.binary_location = chromium
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    flags = [*FLAGS.split(), "disable-sync", "disable-dev-shm-usage", "window-size=1440,1000"]
    for flag in flags + ["no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0):  # root cannot have one
        options.add_argument(f"--{flag}")
    return Chrome(options, ChromeService(driver))

"""Headless Chromium, and the console in it."""

import os

from selenium.webdriver import Chrome, ChromeOptions, ChromeService

from tests.programs import need_program
from tests.rig import wait_until

FLAGS = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
_VISIBLE = "[...document.querySelectorAll(arguments[0])].filter(e => e.checkVisibility())"


def open_browser():
    chromium, driver = need_program("chromium"), need_program("chromedriver")
    options = ChromeOptions()
    options.binary_location = chromium
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    flags = [*FLAGS.split(), "disable-sync", "disable-dev-shm-usage", "window-size=1440,1000"]
    for flag in flags + ["no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0):  # root cannot have one
        options.add_argument(f"--{flag}")
    return Chrome(options, ChromeService(driver))


class Page:
    """The console as an operator has it: what can be seen, pressed and typed."""

    def __init__(self, browser):
        self.browser = browser

    def open(self, address, width=1440):
        metrics = {"width": width, "height": 740, "deviceScaleFactor": 1, "mobile": False}
        self.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
        self.browser.execute_cdp_cmd("Network.clearBrowserCookies", {})
        self.browser.get("about:blank")
        self.browser.get_log("browser")
        self.browser.get(address)

    def run(self, script, *arguments):
        return self.browser.execute_script(script, *arguments)

    def read(self, selector):
        return self.run(f"return {_VISIBLE}.map(e => e.innerText)", selector)

    def sees(self, selector, text=""):
        """Waits for it, and returns the whole text of the element that has it."""
        return wait_until(lambda: next((one for one in self.read(selector) if text in one), None), f"{text!r}", 20)

    def find(self, label, within="body", having=""):
        """A button or link, inside an element that has some text."""
        script = f"""return {_VISIBLE}.filter(e => e.innerText.includes(arguments[1]))
            .flatMap(e => [...e.querySelectorAll("a, button")]).find(e => e.innerText.includes(arguments[2]))"""
        return wait_until(lambda: self.run(script, within, having, label), f"{label!r} in {within}", 20)

    def press(self, *where, **more):
        target = self.find(*where, **more)
        self.run("arguments[0].scrollIntoView({block: 'center'})", target)  # or a phone's tabs may cover it
        target.click()

    def fill(self, within="dialog[open]:last-of-type", **values):
        self.sees(within)
        script = """const control = document.querySelector(arguments[0]);
            control.value = arguments[1];
            control.dispatchEvent(new Event("change"));"""
        for name, value in values.items():
            self.run(script, f"{within} [name={name}]", value)

    def submit(self, **values):
        self.fill(**values)
        self.browser.find_element("css selector", "dialog[open]:last-of-type button.primary").click()

    def sign_in(self, name, password):
        self.press("Sign in")
        self.submit(name=name, password=password)
        self.sees("header", f"{name} · Sign out")

    def chart(self, title):
        """What is drawn in the card with this title."""
        script = f"""return {_VISIBLE}.find(e => e.querySelector("h3").innerText === arguments[1])
            ?.querySelector("trend-chart:has(canvas)")?.properties.model.chart"""
        return wait_until(lambda: self.run(script, ".trend", title), f"the chart of {title}", 20)

    def errors(self):
        """Of scripts. The browser also logs every answer that is a refusal."""
        return [entry for entry in self.browser.get_log("browser") if entry["source"] != "network"]

"""Sending through Apprise. Its URLs are secrets, and its own words may quote parts of them, so none are passed on."""

import os
import re
from pathlib import Path

from apprise import Apprise, AppriseAsset, NotifyFormat, OverflowMode

from outfall.errors import OutfallError
from outfall.notifier.wording import Message
from outfall.site import Site

_READ_TIMEOUT_S = 15  # Apprise's 4 s would take a slow service for a failed one, and send it everything twice
_HTTP_STATUS = re.compile(r"\berror=([345]\d\d)\b")


class Address:
    """One Apprise URL."""

    def __init__(self, url: str, where: str) -> None:
        # With no deadline of its own, Apprise sends on the caller's thread, and not in a pool that all would share.
        asset = AppriseAsset(
            app_id="Outfall", app_desc="Outfall", image_url_mask="", async_mode=False, service_timeout=0
        )
        service = Apprise.instantiate(url, asset) if len(url.splitlines()) == 1 else None
        if service is None:
            raise OutfallError(
                f"{where} does not hold one URL that Apprise can use, such as ntfys://TOPIC; "
                "check it against Apprise's page for that service"
            )
        if "rto=" not in url:
            service.socket_read_timeout = max(service.socket_read_timeout, _READ_TIMEOUT_S)
        self._service, self._chooses_overflow = service, "overflow=" in url

    def send(self, message: Message) -> str | None:
        """Returns why it failed, if it did. It may take minutes."""
        if not self._chooses_overflow:  # a service refuses what is too long for it, however often it is tried
            self._service.overflow_mode = OverflowMode.TRUNCATE if message.is_digest else OverflowMode.SPLIT
        result = Apprise(self._service).notify(message.body, message.title, message.tone, NotifyFormat.TEXT)
        if result:
            return None
        said = " ".join(entry.message for entry in result.logs())
        if status := _HTTP_STATUS.search(said):
            return f"the service answered with HTTP status {status[1]}"
        if "connection error" in said.lower():
            return "the service could not be reached, did not answer, or refused the login"
        return "the service did not take the message"


def read_url(site: Site, name: str) -> tuple[str, str]:
    """A rule's URL, and the place to name in an error about it."""
    rule, where = site.notify[name], f"{site.name}: notify.{name}"
    if rule.url_env:
        if rule.url_env not in os.environ:
            raise OutfallError(f"{where}.url_env: the variable {rule.url_env} is not set; put the Apprise URL in it")
        return os.environ[rule.url_env].strip(), f"{where}: {rule.url_env}"
    try:
        return Path(rule.url_file or "").read_text("utf-8-sig", errors="replace").strip(), f"{where}: {rule.url_file}"
    except OSError as error:
        raise OutfallError(f"{where}: {rule.url_file}: {error.strerror}; put the Apprise URL in that file") from None

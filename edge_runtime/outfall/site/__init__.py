"""The site file: one TOML file that serves training and the device."""

from outfall.site.files import FileSettings, Meaning
from outfall.site.limits import Alternative, Limit, Load, Season
from outfall.site.loading import load_site, site_files
from outfall.site.notify import Rule
from outfall.site.schema import Site
from outfall.site.tables import (
    PUBLIC_KEY,
    SPARKPLUG,
    Broker,
    Code,
    Composite,
    Detector,
    Device,
    Format,
    Keys,
    Maintenance,
    Prediction,
    Scale,
    Tag,
    Trigger,
    Updates,
)

__all__ = [
    "PUBLIC_KEY",
    "SPARKPLUG",
    "Alternative",
    "Broker",
    "Code",
    "Composite",
    "Detector",
    "Device",
    "FileSettings",
    "Format",
    "Keys",
    "Limit",
    "Load",
    "Maintenance",
    "Meaning",
    "Prediction",
    "Rule",
    "Scale",
    "Season",
    "Site",
    "Tag",
    "Trigger",
    "Updates",
    "load_site",
    "site_files",
]

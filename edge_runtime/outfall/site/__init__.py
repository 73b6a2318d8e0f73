"""The site file: one TOML file that serves training and the device."""

from outfall.site.loading import load_site, site_files
from outfall.site.schema import Site

__all__ = ["Site", "load_site", "site_files"]

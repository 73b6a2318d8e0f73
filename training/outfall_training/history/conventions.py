"""The settings that say how a plant's files are written."""

from typing import Self

from msgspec import Struct, convert

from outfall.site import Site


class Conventions(Struct, frozen=True):
    """The site file's keys of the same names, which `init` needs before there is a site."""

    timezone: str = "UTC"
    date_order: str | None = None
    decimal: str | None = None
    good_quality: tuple[str | int, ...] = ()

    @classmethod
    def of(cls, site: Site) -> Self:
        return convert(site, cls, from_attributes=True)

"""A fleet is a folder of site files. Each site's history and model go by the name of its file."""

from pathlib import Path

from outfall.errors import OutfallError
from outfall.site import Site, load_site, site_files

_TABLES = ".csv", ".csv.gz", ".xlsx"


def load_sites(path: Path) -> dict[Path, Site]:
    sites = {file: load_site(file) for file in site_files(path)}
    first_with: dict[tuple[str, str], Path] = {}
    for file, site in sites.items():
        if (first := first_with.setdefault((site.name, site.broker.url), file)) != file:
            raise OutfallError(f"{first} and {file} are both the site {site.name!r}; give each its own name")
    return sites


def history_of(site_file: Path, folders: list[Path]) -> list[Path]:
    """For north.toml: north.csv, north.csv.gz, north.xlsx, and all such files in the folder north/."""
    found = []
    for folder in folders:
        if not folder.is_dir():
            raise OutfallError(f"{folder} is no folder; a fleet's history is a folder with a file for each site")
        own = folder / site_file.stem
        found += [path for path in folder.iterdir() if _stem(path) == site_file.stem]
        found += [path for path in own.iterdir() if _stem(path)] if own.is_dir() else []
    return sorted(found)


def model_of(site_file: Path, folder: Path) -> Path:
    return folder / f"{site_file.stem}.outfall"


def _stem(path: Path) -> str | None:
    """None for what is no table, such as the lock file that Excel leaves beside an open workbook."""
    ending = next((ending for ending in _TABLES if path.name.lower().endswith(ending)), None)
    return path.name[: -len(ending)] if ending and not path.name.startswith((".", "~$")) else None

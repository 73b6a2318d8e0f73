"""What differs on Windows, checked anywhere. `make lint` adds mypy's view of that platform's functions and signals."""

import ast
import os
import shutil
from pathlib import Path

import pytest

from tests.rig import outfall, simulate, write_history, write_site

ROOT = Path(__file__).parents[2]
POSIX_MODULES = {"fcntl", "grp", "posix", "pty", "pwd", "readline", "resource", "syslog", "termios", "tty"}


def nodes_run_on_windows(node):
    yield node
    is_guard = isinstance(node, ast.If) and ast.unparse(node.test) == "sys.platform != 'win32'"
    for child in node.orelse if is_guard else ast.iter_child_nodes(node):
        yield from nodes_run_on_windows(child)


def fails_on_windows(node):
    match node:
        case ast.Import(names):
            return any(alias.name in POSIX_MODULES for alias in names)
        case ast.ImportFrom(module):
            return module in POSIX_MODULES
        case ast.Attribute(attr="symlink" | "symlink_to"):  # only administrators may
            return True
        case ast.Call(keywords=keywords) if "encoding" not in (given := {keyword.arg for keyword in keywords}):
            return ("text" in given and "subprocess" in ast.unparse(node.func)) or uses_the_code_page(node)
    return False


def uses_the_code_page(call):
    match call:
        case ast.Call(ast.Attribute(attr="read_text"), []) | ast.Call(ast.Attribute(attr="write_text"), [_]):
            return True
        case ast.Call(ast.Attribute(attr="open"), []) | ast.Call(ast.Name("open"), [_]):
            return True
        case ast.Call(ast.Attribute(attr="open") | ast.Name("open"), [*_, ast.Constant(mode)]):
            return mode in ("r", "w", "a", "x", "r+", "w+", "a+")
    return False


def faults(source):
    return [ast.unparse(node) for node in nodes_run_on_windows(ast.parse(source)) if fails_on_windows(node)]


def test_no_module_needs_posix_a_symbolic_link_or_the_default_encoding():
    modules = [*ROOT.glob("edge_runtime/**/*.py"), *ROOT.glob("training/**/*.py")]
    assert modules
    assert {str(path): found for path in modules if (found := faults(path.read_bytes()))} == {}


@pytest.mark.parametrize(
    "line",
    ["import fcntl", "from pwd import getpwuid", "a.symlink_to(b)", "a.read_text()", "a.open('w')", "open(a)"],
)
def test_the_search_finds_what_is_not_kept_from_windows(line):
    assert faults(line)
    assert not faults(f"if sys.platform != 'win32': {line}")


def test_output_to_a_pipe_is_utf_8_whatever_the_code_page(tmp_path):
    history = write_history(tmp_path / "原水.csv", simulate(50))
    windows = {"env": os.environ | {"PYTHONIOENCODING": "cp1252"}, "encoding": "utf-8"}
    done = outfall("tidy", write_site(tmp_path / "site.toml"), history, "-o", tmp_path / "整理.csv", **windows)
    assert "整理.csv" in done.stdout + done.stderr


def test_wildcards_are_expanded_where_the_shell_has_not(tmp_path):
    site, exports = write_site(tmp_path / "site.toml"), tmp_path / "exports"
    exports.mkdir()
    files = [write_history(exports / f"{day}.csv", simulate(50, day, 1_767_225_600_000 + day * 5000)) for day in (1, 2)]
    outfall("tidy", site, *files, "-o", tmp_path / "named.csv")
    outfall("tidy", site, exports / "*.csv", "-o", tmp_path / "matched.csv")
    assert (tmp_path / "matched.csv").read_bytes() == (tmp_path / "named.csv").read_bytes()
    assert "*.xlsx" in outfall("tidy", site, exports / "*.xlsx", "-o", tmp_path / "none.csv", ok=False).stderr
    shutil.copy(files[0], exports / "[2].csv")  # a name that exists is never a pattern
    outfall("tidy", site, exports / "[2].csv", "-o", tmp_path / "literal.csv")
    outfall("tidy", site, files[0], "-o", tmp_path / "first.csv")
    assert (tmp_path / "literal.csv").read_bytes() == (tmp_path / "first.csv").read_bytes()

"""Programs that some tests need, and that a machine may lack."""

import os
import shutil

import pytest


def need_program(name):
    """The program's path. Without it the test is skipped, which conftest.py makes a failure in CI."""
    folders = [*os.get_exec_path(), "/usr/sbin"]  # Debian's place for servers, and only on root's PATH
    return shutil.which(name, path=os.pathsep.join(folders)) or pytest.skip(f"needs the program {name}")

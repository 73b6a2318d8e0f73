"""The workstation's commands. They parse arguments and print; the work is done in the other packages."""

"""The checks behind `outfall doctor`. Each gives findings, and none changes the installation."""

PYTHON ?= python3
VENV := .venv

.PHONY: demo test lint benchmark sparkplug

demo: $(VENV)/installed
	$(VENV)/bin/outfall demo

test: $(VENV)/installed
	$(VENV)/bin/pytest --numprocesses 3 --dist loadgroup

lint: $(VENV)/installed
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy
	$(VENV)/bin/mypy --platform win32 --cache-dir .mypy_cache/win32
	$(VENV)/bin/lint-imports

benchmark: $(VENV)/installed
	$(VENV)/bin/python -m benchmarks.speed

# This is protoc 26.1, whose wheels need Python 3.12 or earlier. Its version is the lower bound on protobuf in
# pyproject.toml, so raise the two together.
sparkplug:
	$(PYTHON) -m venv build/protoc
	build/protoc/bin/python -m pip install --quiet grpcio-tools==1.64.1
	build/protoc/bin/python -m grpc_tools.protoc -I edge_runtime --python_out=edge_runtime outfall/payloads/sparkplug/sparkplug_b.proto

# An older pip does not report the licences that go in the packages' bill of materials.
$(VENV)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --quiet "pip>=25"
	$(VENV)/bin/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	$(VENV)/bin/python -m compileall -q edge_runtime training
	touch $@

include deploy/package.mk

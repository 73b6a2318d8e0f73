VENV ?= .venv

.PHONY: package pin

package: $(VENV)/installed  ## Build dist/outfall_VERSION_arm64.deb and _amd64.deb
	$(VENV)/bin/python deploy/build.py

# The device never imports the three that are left out: they serve onnxruntime's tools and cffi's compiler.
pin: $(VENV)/installed  ## Pin the device's and the workstation's dependencies to their newest releases
	$(VENV)/bin/uv pip compile pyproject.toml --quiet --upgrade --extra console --extra notify --generate-hashes --no-header --no-annotate \
		--python-version 3.11 --only-binary :all: --output-file deploy/requirements.txt \
		--no-emit-package flatbuffers --no-emit-package packaging --no-emit-package pycparser
	$(VENV)/bin/uv pip compile pyproject.toml --quiet --upgrade --extra dev --universal --no-header --no-annotate \
		--python-version 3.11 --only-binary :all: --constraint deploy/requirements.txt --output-file constraints.txt

PYTHON ?= python3
# One more than two cores need, because live tests mostly wait.
WORKERS ?= 3
BIN := .venv/bin
PIP_INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check
# As a real install does. Under PYTHONDONTWRITEBYTECODE, every start would compile the package anew.
COMPILE := $(BIN)/python -m compileall -q policysched

KIND_CLUSTER ?= kind
CONTEXT ?= kind-$(KIND_CLUSTER)
CONTAINER_ENGINE ?= docker
# Left to choose, kind takes Docker wherever both are installed.
KIND_EXPERIMENTAL_PROVIDER ?= $(filter podman,$(notdir $(CONTAINER_ENGINE)))
# The name that the kubelet looks for. Podman would put localhost/ before a short one.
IMAGE = docker.io/library/policysched:$(shell sed -n 's/^ *newTag: //p' deploy/kustomization.yaml)
KUBECTL = kubectl --context=$(or $(CONTEXT),$(error CONTEXT is empty)) --namespace=policysched

.PHONY: help demo test conformance soak bench lint format sandbox vsix image kind-load deploy remove
.NOTPARALLEL:

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-12s %s\n", $$1, $$2 }' Makefile

demo: .venv/.runtime ## Schedule a small cluster offline; needs only Python
	@$(BIN)/python demo/run.py

test: .venv/.development ## Run every test, the live ones on a real API server
	@$(COMPILE)
	$(BIN)/pytest --numprocesses=$(WORKERS) --dist=loadfile -ra $(ARGS)

conformance: .venv/.development ## Compare 8,500 random pods with a real kube-scheduler
	$(BIN)/python -m tests.conformance $(ARGS)

soak: .venv/.development ## Run 1,000 seeded storms, and 200,000 pods for memory
	SOAK_SEEDS=1000 SOAK_PODS=200000 $(BIN)/pytest --numprocesses=$(WORKERS) -rP tests/soak

bench: .venv/.runtime ## Race a real kube-scheduler; run it on an idle Linux machine
	@$(COMPILE)
	$(BIN)/python -m benchmarks.versus $(ARGS)

lint: .venv/.development ## Check style, formatting, types and layers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/.development ## Fix what ruff can
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

sandbox: .venv/.runtime ## Run a local cluster with policysched until Ctrl-C
	@$(BIN)/python -m scripts.sandbox $(ARGS)

vsix: ## Build the VS Code extension; needs Node.js 20 or newer
	cd editors/vscode && npm install --no-package-lock --no-audit --no-fund && npm run package

image: ## Build the container image
	$(CONTAINER_ENGINE) build --file=deploy/Dockerfile --tag=$(IMAGE) .

kind-load: image ## Build the image and load it into the kind cluster KIND_CLUSTER
	set -e; archive=$$(mktemp); trap 'rm -f "$$archive"' EXIT; \
	$(CONTAINER_ENGINE) save $(IMAGE) > "$$archive"; \
	KIND_EXPERIMENTAL_PROVIDER=$(KIND_EXPERIMENTAL_PROVIDER) \
		kind load image-archive --name=$(KIND_CLUSTER) "$$archive"

deploy: ## Install in the kind cluster, or update and restart, keeping its policies
	@set -e; existing=$$($(KUBECTL) get deployment policysched --ignore-not-found -o name); \
	$(KUBECTL) apply --kustomize=deploy; \
	if [ -n "$$existing" ]; then $(KUBECTL) rollout restart "$$existing"; fi
	$(KUBECTL) rollout status deployment/policysched --timeout=5m

# The opt-in policy goes first, or new pods would name a scheduler that is gone. Most clusters do not
# serve its kinds, and kubectl fails on those in spite of --ignore-not-found.
remove: | $(BIN)/policysched ## Remove it from the kind cluster; its policies, pods and PodGroups stay
	@if $(KUBECTL) api-resources --api-group=admissionregistration.k8s.io --output=name \
		| grep -q '^mutatingadmissionpolicies'; then \
		$(KUBECTL) delete --ignore-not-found mutatingadmissionpolicy/policysched \
			mutatingadmissionpolicybinding/policysched-labelled \
			mutatingadmissionpolicybinding/policysched-unlabelled; fi
	$(KUBECTL) delete --kustomize=deploy --selector='!policysched.io/keep' --ignore-not-found
	$(BIN)/policysched cleanup --context=$(CONTEXT)

$(BIN)/policysched:
	@$(MAKE) --no-print-directory .venv/.runtime

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || { \
		echo "policysched needs Python 3.11 or newer, and $(PYTHON) is missing or older." >&2; \
		echo "Name another, as in: make $(MAKECMDGOALS) PYTHON=python3.12" >&2; exit 1; }
	@echo "Making a Python environment in .venv"
	@$(PYTHON) -m venv .venv

.venv/.runtime: pyproject.toml | $(BIN)/pip
	@echo "Installing policysched and its dependencies there, once. This can take a minute."
	@$(PIP_INSTALL) --editable .
	@touch $@

.venv/.development: pyproject.toml | $(BIN)/pip
	@echo "Installing policysched and its test tools there, once. This can take a few minutes."
	@$(PIP_INSTALL) --editable '.[dev]'
	@touch $@ .venv/.runtime

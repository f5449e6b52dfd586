SHELL := bash
.DEFAULT_GOAL := build
.NOTPARALLEL:

include scripts/tools.mk

TEST_TOOLS := $(DEPLOY) $(CLUSTER) $(LAB) $(PROCESS) $(DEBIAN) $(CRUN) $(IPTABLES) $(ORAS) $(CONTAINERD_1) $(CONTAINERD_2)
UNIT       := 'src/**/*.test.ts' 'scripts/**/*.test.ts'
ENVTEST    := 'test/envtest/**/*.test.ts'
E2E        := 'test/e2e/**/*.test.ts'
# Tests start Node.js hundreds of times, and often wait: hence the cache, and three files at once.
NODE_TEST  := NODE_COMPILE_CACHE="$(TOOLS)/compile-cache" node --test --test-reporter=spec --test-timeout=480000 --test-concurrency=3

.PHONY: build image release demo generate surface lint format test test-unit test-envtest test-e2e test-long bench tools clean

build: $(MODULES) $(CRANE)
	@node scripts/build.ts

# `make image IMAGE=host/repository:tag [VERSION=1.2.0]` builds and pushes, with no Docker engine.
image: $(MODULES) $(CRANE)
	@node scripts/image/main.ts --push='$(IMAGE)' --version='$(VERSION)'

# `make release REPOSITORY=host/repository [OUT=folder]` builds all that a release publishes, and pushes nothing.
release: $(MODULES) $(LAB)
	@node scripts/release/main.ts --repository='$(REPOSITORY)' --out='$(or $(OUT),release)'

demo: build $(CLUSTER)
	@exec node demo/main.ts

generate: $(MODULES) $(LAB)
	node scripts/generate/main.ts

# At a release only: see docs/compatibility.md.
surface: $(MODULES)
	node scripts/generate/surface-main.ts

lint: $(MODULES)
	oxfmt --check
	oxlint --type-aware --deny-warnings
	tsc

format: $(MODULES)
	oxfmt

test: lint build $(TEST_TOOLS)
	$(NODE_TEST) $(UNIT) $(E2E) $(ENVTEST)

test-unit: build $(TEST_TOOLS)
	$(NODE_TEST) $(UNIT)

test-envtest: build $(TEST_TOOLS)
	$(NODE_TEST) $(ENVTEST)

test-e2e: build $(TEST_TOOLS)
	$(NODE_TEST) $(E2E)

# Runs that are too long for CI.
test-long: build $(TEST_TOOLS) $(SHELLS)
	node --test --test-reporter=spec --test-concurrency=1 'test/long/$(or $(ONLY),*).test.ts'

# `make bench ONLY=pull` runs bench/pull.bench.ts alone.
bench: build $(TEST_TOOLS)
	@for file in bench/$(or $(ONLY),*).bench.ts; do node "$$file" || exit; done

tools: $(MODULES) $(TEST_TOOLS)

clean:
	rm -rf dist release node_modules .tools

# `make help` lists the targets.

GO       ?= go
PACKAGES ?= ./...
TOOLS    := bin/tools
# These have dependencies that the main module does without.
MODULES  := lake examples/postgres internal/node/dashboard/uitest

# Tools are built at these versions into $(TOOLS), and stay out of go.mod.
golangci-lint         := github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0
buf                   := github.com/bufbuild/buf/cmd/buf@v1.75.0
apidiff               := golang.org/x/exp/cmd/apidiff@v0.0.0-20261121134650-e1094eeca1b5
protoc-gen-go         := google.golang.org/protobuf/cmd/protoc-gen-go@v1.36.12
protoc-gen-connect-go := connectrpc.com/connect/cmd/protoc-gen-connect-go@v1.21.1

# tool builds the named tool, unless it is there at its pinned version.
tool = @$(GO) version -m $(TOOLS)/$(1) 2>/dev/null | grep -q '^.mod.*[[:space:]]$(lastword $(subst @, ,$($(1))))[[:space:]]' \
	|| { echo "building $($(1))"; GOBIN="$(CURDIR)/$(TOOLS)" $(GO) install $($(1)); }

# The race detector needs a C compiler and a platform that it supports. RACE= turns it off.
RACE ?= $(shell $(GO) list -race runtime/race >/dev/null 2>&1 && echo -race)

LDFLAGS := $(if $(VERSION),-X github.com/coordd/coordd/internal/version.Version=$(VERSION))

# Every target is a command, and none a file.
.PHONY: $(shell awk -F : '/^[a-z0-9-]+:( |$$)/ { print $$1 }' Makefile)

build: ## Write bin/coordd
	CGO_ENABLED=0 $(GO) build -trimpath -ldflags '$(LDFLAGS)' -o bin/coordd ./cmd/coordd

install: ## Install coordd into GOBIN
	CGO_ENABLED=0 $(GO) install -trimpath -ldflags '$(LDFLAGS)' ./cmd/coordd

build-lake: ## Write bin/coordd-lake, which coordd pipe runs for Parquet and Iceberg
	CGO_ENABLED=0 $(GO) -C lake build -trimpath -ldflags '$(LDFLAGS)' -o ../bin/coordd-lake ./cmd/coordd-lake

install-lake: install ## Install coordd-lake too
	CGO_ENABLED=0 $(GO) -C lake install -trimpath -ldflags '$(LDFLAGS)' ./cmd/coordd-lake

dist: ## Write archives for Linux and macOS, with checksums, to dist/ (VERSION=v PLATFORMS=os/arch)
	GO='$(GO)' scripts/dist.sh

python: ## Write a wheel of the Python package for each platform to dist/ (VERSION=v PLATFORMS=os/arch)
	GO='$(GO)' scripts/python-wheels.sh

check-packages: ## Run the last commit from an archive, from a clone and from another module
	scripts/check-packages.sh

test: ## Run the tests, with the race detector where there is one
	AWS_EC2_METADATA_DISABLED=true $(GO) test $(RACE) -timeout 15m $(PACKAGES)

linter:
	$(call tool,golangci-lint)

lint: linter ## Run golangci-lint, go vet and shellcheck
	$(TOOLS)/golangci-lint run --allow-serial-runners $(PACKAGES)
	$(GO) vet $(PACKAGES)
	$(GO) -C lake vet ./...
	$(TOOLS)/golangci-lint run --allow-serial-runners --build-tags python,upgrade,connectors,flink \
		./examples/python ./internal/python ./internal/testing/... ./connector/...
	for module in $(MODULES); do (cd $$module && "$(CURDIR)/$(TOOLS)/golangci-lint" run --allow-serial-runners --build-tags connectors) || exit; done
	shellcheck --external-sources --source-path=SCRIPTDIR scripts/*.sh deploy/*.sh .ci/run

lint-python: ## Run ruff on all Python, and mypy on the package
	scripts/lint-python.sh

format: linter ## Format the Go code, to 120 columns
	$(TOOLS)/golangci-lint fmt

api-tools:
	$(call tool,buf)
	$(call tool,apidiff)

check-api: build api-tools ## Fail on a breaking change to the Go API, the schema, the command line or Python
	scripts/check-api.sh

baselines: build api-tools ## Renew what check-api compares with
	scripts/check-api.sh --write

generate: ## Write api/ from the protobuf schema
	$(call tool,buf)
	$(call tool,protoc-gen-go)
	$(call tool,protoc-gen-connect-go)
	$(TOOLS)/buf generate

demo: build ## Kill leaders under a job that reads Go's own source, and check its output
	bin/coordd demo --from "$$($(GO) env GOROOT)/src/net"

demo-arm64: ## Run the demo of the linux/arm64 binary in an emulator (Linux; needs qemu-user-static)
	GO='$(GO)' scripts/demo-arm64.sh

demo-lake: build build-lake ## Copy PostgreSQL to Iceberg through a leader kill (needs PostgreSQL and Python)
	scripts/demo-lake.sh

failover: build ## Kill and pause leaders and lose the quorum under a job (ROUNDS=n)
	scripts/failover.sh $(ROUNDS)

rolling-restart: build ## Restart each node in turn under a job
	scripts/rolling-restart.sh

pipe-drill: build ## Kill workers and leaders under each of pipe's formats and modes (needs logrotate, mlr, zstd, xz, bzip2)
	scripts/pipe-drill.sh $(ROUNDS)

partition: build ## Cut the network under a job (Linux, as root)
	scripts/partition.sh

calm: build ## Fail on an election under load or a bad network (Linux; ONLY='cores disk delay' DURATION=seconds)
	for hardship in $(or $(ONLY),cores disk delay); do scripts/calm.sh $$hardship $(or $(DURATION),600) || exit; done

sim: ## Run the simulator (SEED=n RUNS=n)
	$(GO) run ./internal/testing/sim/cmd -seed $(or $(SEED),1) -runs $(or $(RUNS),2000)

mutants: ## Plant known bugs, one at a time, and show which tests catch each (ONLY=names)
	$(GO) run ./internal/testing/mutants $(ONLY)

fuzz: ## Run each fuzz target in turn (FUZZTIME=10s PACKAGES=patterns)
	GO='$(GO)' scripts/fuzz.sh $(or $(FUZZTIME),10s) $(PACKAGES)

chaos: ## Run real processes under faults, and check them (Linux; DURATION=2m SEED=n WITH=all or names)
	$(GO) run ./internal/testing/chaos/cmd -with '$(WITH)' -duration $(or $(DURATION),2m) $(if $(SEED),-seed $(SEED))

test-s3: build ## Run the storage tests and a failover against SeaweedFS
	scripts/test-s3.sh

test-upgrade: ## Run mixed clusters of this tree and each release, which it builds from git
	GO='$(GO)' scripts/test-upgrade.sh

test-lake: ## Run the tests of Parquet and Iceberg
	AWS_EC2_METADATA_DISABLED=true $(GO) -C lake test -timeout 15m ./...

test-connectors: ## Run the connectors against real servers and readers (needs Java 17, Maven, PostgreSQL and Python)
	$(GO) test -tags connectors -count=1 -p 1 -timeout 15m ./connector/kafka ./connector/postgres ./internal/testing/connectors
	AWS_EC2_METADATA_DISABLED=true $(GO) -C lake test -tags connectors -count=1 -p 1 -timeout 15m ./...

test-kubernetes: ## Roll deploy/kubernetes.yaml on a real control plane (needs micromamba)
	scripts/test-kubernetes.sh

bench: build ## Measure against a bare Raft commit and etcd, on an idle machine (ETCD=path ROUNDS=n ONLY=names)
	$(GO) build -o bin/bench ./internal/testing/bench
	bin/bench -etcd $(or $(ETCD),etcd) -rounds $(or $(ROUNDS),20) $(ONLY)

bench-pipe: ## Time coordd pipe against GNU parallel and Miller, on an idle machine
	$(MAKE) bench ONLY='bare pipe-start pipe-lines pipe-csv pipe-memory'

bench-connectors: build build-lake ## Time the connectors against franz-go, Debezium, DuckDB and Flink, on an idle machine
	$(GO) run ./internal/testing/benchconnectors/kafka
	$(GO) run ./internal/testing/benchconnectors/postgres
	$(GO) -C lake test -tags connectors -run '^$$' -bench JSONLinesToParquet -benchtime 5x ./cmd/coordd-lake
	$(GO) run ./internal/testing/benchconnectors/iceberg

flink: ## Write dist/coordd-flink.jar, for Flink's lib directory (needs Java 17 and Maven)
	mvn -q -B -f flink package -Dmaven.test.skip
	mkdir -p dist && cp flink/target/coordd-flink.jar dist/

test-flink: ## Run real Flink under faults (needs Java 17, Maven and Python; SHORT=1 is CI's form)
	$(GO) test -tags flink -count=1 -timeout 20m $(if $(SHORT),-skip Long) ./internal/testing/flinktest

demo-flink: build ## Kill the leading JobManager under a Flink job, and check its output
	$(GO) run ./internal/testing/flinktest/demo

bench-flink: build ## Measure Flink on coordd against Flink on ZooKeeper, on an idle machine
	$(GO) run ./internal/testing/flinktest/bench

bench-python: build build-lake ## Time the Python package against Bytewax and PyFlink, on an idle machine (needs Java 17)
	scripts/bench-python.sh

test-ui: ## Drive the dashboard in headless Chromium and Firefox
	$(GO) -C internal/node/dashboard/uitest test -count=1 -timeout 10m .

test-python: build build-lake ## Test the Python package from a wheel (needs PostgreSQL; PYTHON=path)
	scripts/test-python.sh
	$(GO) test -tags python -count=1 -run PostgreSQL ./internal/python

test-protocol: ## Run the worker in examples/python, and the calls in docs/protocol.md
	scripts/test-protocol.sh

test-postgres: ## Run the PostgreSQL sink against a real server
	scripts/test-postgres.sh

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "%-18s %s\n", $$1, $$2 }' Makefile

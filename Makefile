# Everything that a target downloads goes into $(RIG_CACHE).
export RIG_CACHE ?= $(CURDIR)/.cache

LINTER_VERSION := 2.12.2
LINTER := $(RIG_CACHE)/golangci-lint-$(LINTER_VERSION)/bin/golangci-lint

.PHONY: help build dist readme test race vet lint linter cross fuzz integration franz streams go-streams connect mirror readers spark balance upgrade api sim mutants chaos hosts bench clean

help: ## list the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  %-14s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## build bin/troupe
	CGO_ENABLED=0 go build -trimpath -o bin/troupe ./cmd/troupe

PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64
SHA256SUM = $(if $(shell command -v sha256sum),sha256sum,shasum -a 256)

dist: ## build a static binary for each of PLATFORMS in dist/, with their checksums
	rm -rf dist
	set -e; for platform in $(PLATFORMS); do \
		export CGO_ENABLED=0 GOOS=$${platform%/*} GOARCH=$${platform#*/}; \
		go build -trimpath -ldflags='-s -w' -o dist/troupe-$$GOOS-$$GOARCH$$(go env GOEXE) ./cmd/troupe; \
	done
	cd dist && $(SHA256SUM) troupe-* >SHA256SUMS

test: ## run the tests that need only Go
	go test ./...

# -short makes the property tests try fewer cases. It skips no test.
race: ## run them under the race detector
	go test -race -short -vet=off ./...

vet: ## run go vet, on the integration tests too
	go vet -tags integration,hosts,long ./...

# The linter's cache holds absolute paths, so checkouts cannot share one.
export GOLANGCI_LINT_CACHE ?= $(CURDIR)/.cache/lint

lint: $(LINTER) ## run golangci-lint
	$(LINTER) run ./...

linter: $(LINTER)

# Building the linter takes minutes, so conda-forge's build comes first.
$(LINTER):
	micromamba create --yes --quiet --root-prefix $(RIG_CACHE)/conda --prefix $(@D:/bin=) --channel conda-forge golangci-lint=$(LINTER_VERSION) || \
		GOBIN=$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(LINTER_VERSION)

# Nothing runs the result, so it is not worth optimizing.
UNOPTIMIZED := -gcflags='all=-N -l -dwarf=false' -ldflags=-w

cross: ## check that macOS and Windows compile
	GOOS=darwin GOARCH=arm64 go build $(UNOPTIMIZED) ./...
	GOOS=windows GOARCH=amd64 go build $(UNOPTIMIZED) ./...

FUZZTIME ?= 5m
FUZZ ?= Fuzz

# Shrinking each new input would otherwise take most of the time.
# Go fuzzes one target at a time. It saves a failing input under the package's testdata/fuzz, where `go test` replays it.
fuzz: ## run each fuzz target, or those that match FUZZ, for FUZZTIME
	@status=0; \
	for found in $$(grep -rEo --include='*_test.go' --exclude-dir='.?*' '^func Fuzz[A-Za-z0-9_]*' . | sed 's|/[^/]*:func |:|' | grep -E '$(FUZZ)' | sort); do \
		echo "== $$found"; \
		go test -run '^$$' -fuzz "^$${found#*:}\$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 20x $(TESTFLAGS) "$${found%:*}" || status=1; \
	done; exit $$status

# Only packages with a file behind the tag run. They run one at a time, because
# each starts real servers that are judged by their timeouts.
INTEGRATION_PACKAGES = $(sort $(dir $(shell grep -rlE --include='*_test.go' --exclude-dir='.?*' '^//go:build integration' .)))

integration: ## test with real Kafka, its clients and Consul (needs a JDK 17+ and Maven)
	go test -tags integration -count=1 -p 1 -parallel 4 -timeout 15m $(TESTFLAGS) $(INTEGRATION_PACKAGES)

api: ## compare the public Go API with the last release's, as the integration tests do
	go test -tags integration -count=1 ./testkit/interop/upgrade -run API

# These take minutes each, and are not part of CI.
LONG_TEST = go test -tags long -count=1 -timeout 40m -v

readme: ## follow the README's steps in a fresh clone, with a dist binary, and from another module
	$(LONG_TEST) ./testkit/interop/readme $(TESTFLAGS)

franz: ## run franz-go's own integration tests against one broker and against three
	$(LONG_TEST) ./testkit/interop/franz $(TESTFLAGS)

streams: ## check a Kafka Streams application's results while it and the brokers are killed
	$(LONG_TEST) ./testkit/interop/ecosystem -run Streams

go-streams: ## check the Go stream library under kill -9, and with more state than memory
	$(LONG_TEST) ./testkit/interop/streams $(TESTFLAGS)

connect: ## move numbered records through Kafka Connect across a restart
	$(LONG_TEST) ./testkit/interop/ecosystem -run Connect

mirror: ## migrate from Kafka and back with MirrorMaker 2
	$(LONG_TEST) ./testkit/interop/ecosystem -run MirrorMaker

balance: ## under load, spread 2 GB over a fourth broker and decommission another; needs 10 GB of disk
	go test -tags integration,long -count=1 -timeout 40m -v ./testkit/interop/cluster -run Balancing $(TESTFLAGS)

upgrade: ## fill brokers of the last release, and upgrade them one at a time under load (needs the git history)
	go test -tags integration,long -count=1 -parallel 4 -timeout 40m -v ./testkit/interop/upgrade $(TESTFLAGS)

readers: ## read an export with DuckDB and PyArrow (needs Python with pip)
	$(LONG_TEST) ./testkit/interop/ecosystem -run DuckDB

spark: ## read offset ranges of a topic, and its export, with Spark
	$(LONG_TEST) ./testkit/interop/ecosystem -run Spark

SEEDS ?= 1000

sim: ## simulate SEEDS clusters under faults, or replay one with SEED=n; SIMFLAGS=-h lists the options
	go run ./testkit/sim/simulate $(if $(SEED),-seed $(SEED),-seeds $(SEEDS)) $(SIMFLAGS)

mutants: ## check that the simulator catches each of a list of planted bugs within SEEDS seeds
	go run ./testkit/sim/mutants -seeds $(SEEDS)

chaos: ## run real brokers and Consul under faults for 20 minutes; CHAOSFLAGS=-h lists the options
	go run ./testkit/chaos $(CHAOSFLAGS)

hosts: ## cut the links between three hosts in network namespaces (needs root, ip, nft and curl)
	go test -tags hosts -count=1 -v -timeout 15m ./testkit/interop/hosts

bench: ## compare Troupe with Apache Kafka; BENCHFLAGS=-h lists the options
	go run ./testkit/bench -json .cache/bench.json $(BENCHFLAGS)

clean: ## remove what was built and downloaded into this folder
	rm -rf bin dist .cache

# Every target sets up what it needs, and runs in a private copy of PostgreSQL under CLOUDSYNC_WORK.
# That folder is outside the checkout because, under root, the server runs as the user postgres.
PG ?= 15
export CLOUDSYNC_WORK ?= /tmp/cloudsync-$(shell id -u)
export PGRX_HOME := $(CLOUDSYNC_WORK)/pgrx
export PATH := $(PATH):$(HOME)/.cargo/bin

DEBUG_BIN := $(CLOUDSYNC_WORK)/pg$(PG)-test/bin
ASSERTS_BIN := $(CLOUDSYNC_WORK)/pg$(PG)-asserts/bin
RELEASE_BIN := $(CLOUDSYNC_WORK)/pg$(PG)-release/bin
# The same for every cargo command, or each would generate the bindings again.
export PGRX_PG_CONFIG_PATH := $(DEBUG_BIN)/pg_config
FEATURES := --no-default-features --features pg$(PG)

# PostgreSQL refuses to run as root.
ifeq ($(shell id -u),0)
PGRX_DATA := $(CLOUDSYNC_WORK)/pgrx-data
PGRX_TEST := install -d -o postgres $(PGRX_DATA) && cargo pgrx test pg$(PG) --runas postgres --pgdata $(PGRX_DATA)
else
PGRX_TEST := cargo pgrx test pg$(PG)
endif

.PHONY: demo test test-asserts bench package test-packages lint setup install-debug install-release
.NOTPARALLEL:

demo: install-release
	CLOUDSYNC_BINDIR=$(RELEASE_BIN) cargo run -q -p cloudsync-bench --bin demo

bench: install-release
	CLOUDSYNC_BINDIR=$(RELEASE_BIN) cargo run -q -p cloudsync-bench --bin bench -- $(ONLY)

test: setup
	cargo test -p cloudsync-wire -p cloudsync-crdt -p cloudsync-window
	$(PGRX_TEST)
	$(MAKE) install-debug
	CLOUDSYNC_BINDIR=$(DEBUG_BIN) cargo test -p cloudsync-pg-test -- $(ONLY)

# pgrx's bindings depend on how the server was configured, so this build has a folder of its own.
test-asserts: export CARGO_TARGET_DIR := target/asserts
test-asserts: setup
	scripts/assert-postgres.sh $(PG) $(patsubst %/bin,%,$(ASSERTS_BIN))
	PGRX_PG_CONFIG_PATH=$(ASSERTS_BIN)/pg_config cargo pgrx install $(FEATURES) --pg-config $(ASSERTS_BIN)/pg_config
	CLOUDSYNC_BINDIR=$(ASSERTS_BIN) cargo test -p cloudsync-pg-test --target-dir target -- $(ONLY)

package: install-release
	scripts/package.sh $(RELEASE_BIN)/pg_config dist

test-packages: install-release
	scripts/test-packages.sh $(PG) $(RELEASE_BIN)/pg_config cargo run -q -p cloudsync-bench --bin demo

lint: setup
	cargo fmt --all --check
	cargo clippy --workspace --all-targets $(FEATURES) -- -D warnings
	cargo fmt --manifest-path fuzz/Cargo.toml --check
	cargo clippy --manifest-path fuzz/Cargo.toml -- -D warnings
	npm run lint
	shellcheck scripts/*.sh .ci/run

setup:
	scripts/setup.sh $(PG)
	scripts/private-postgres.sh $(PG) $(dir $(DEBUG_BIN))
	grep -qs '$(DEBUG_BIN)' $(PGRX_HOME)/config.toml || cargo pgrx init --pg$(PG) $(DEBUG_BIN)/pg_config

install-debug: setup
	cargo pgrx install $(FEATURES) --pg-config $(DEBUG_BIN)/pg_config

install-release: setup
	scripts/private-postgres.sh $(PG) $(dir $(RELEASE_BIN))
	cargo pgrx install --release $(FEATURES) --pg-config $(RELEASE_BIN)/pg_config

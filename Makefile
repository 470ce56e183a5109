# Every target sets up what it needs, and runs in a private copy of PostgreSQL under CLOUDSYNC_WORK.
# That folder is outside the checkout because, under root, the server runs as the user postgres.
PG ?= 15
export CLOUDSYNC_WORK ?= /tmp/cloudsync-$(shell id -u)
export PGRX_HOME := $(CLOUDSYNC_WORK)/pgrx
export PATH := $(PATH):$(HOME)/.cargo/bin

DEBUG_BIN := $(CLOUDSYNC_WORK)/pg$(PG)-test/bin
ASSERTS_BIN := $(CLOUDSYNC_WORK)/pg$(PG)-asserts/bin
RELEASE_BIN := $(CLOUDSYNC_WORK)/pg$(PG)-release/bin
UPGRADE_DIR := $(CLOUDSYNC_WORK)/pg$(PG)-upgrade
# 0.2.0 and 0.3.0.
RELEASES := d0aeaa1f5f4932a4cfe71ae526310b18961e99ba 08076ac4d057bb9b8610aeb03c8232ed49f289b7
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

.PHONY: demo playground bench test test-server soak test-failover test-asserts test-upgrade package test-packages lint
.PHONY: setup setup-tests install-debug install-release
.NOTPARALLEL:

demo: install-debug
	CLOUDSYNC_BINDIR=$(DEBUG_BIN) cargo run -q -p cloudsync-bench --bin demo

# An empty server with the extension's files, for the tutorial.
playground: install-debug
	@scripts/playground.sh $(DEBUG_BIN)

bench: install-release
	CLOUDSYNC_BINDIR=$(RELEASE_BIN) cargo run -q -p cloudsync-bench --bin bench -- $(ONLY)

test: setup-tests
	cargo test -p cloudsync-wire -p cloudsync-crdt -p cloudsync-window -p cloudsync-error
	$(PGRX_TEST)
	$(MAKE) test-server

test-server: setup-tests install-debug
	CLOUDSYNC_BINDIR=$(DEBUG_BIN) cargo test -p cloudsync-pg-test -- $(ONLY)

# The oracle test of access for MINUTES, 30 by default, with kills, restores, pruning and a standby.
soak: install-release
	CLOUDSYNC_BINDIR=$(RELEASE_BIN) cargo test -p cloudsync-pg-test --test server -- --ignored --nocapture access::oracle

test-failover: setup-tests install-debug
	scripts/install-packages.sh patroni python3-pysyncobj
	CLOUDSYNC_BINDIR=$(DEBUG_BIN) cargo test -p cloudsync-pg-test --test server -- --ignored healing::failover

# pgrx's bindings depend on how the server was configured, so this build has a folder of its own.
test-asserts: export CARGO_TARGET_DIR := target/asserts
test-asserts: export PGRX_HOME := $(CLOUDSYNC_WORK)/pgrx-asserts
test-asserts: export PGRX_PG_CONFIG_PATH := $(ASSERTS_BIN)/pg_config
test-asserts:
	$(MAKE) setup-tests
	scripts/assert-postgres.sh $(PG) $(patsubst %/bin,%,$(ASSERTS_BIN))
	cargo pgrx init --pg$(PG) $(ASSERTS_BIN)/pg_config
	$(PGRX_TEST)
	scripts/build.sh debug $(ASSERTS_BIN)/pg_config
	CLOUDSYNC_BINDIR=$(ASSERTS_BIN) cargo test -p cloudsync-pg-test --target-dir target -- $(ONLY)

# The test replaces the old release's files with the present ones, so each run starts from a new copy.
test-upgrade: install-debug
	set -e; for release in $(RELEASES); do \
	    rm -rf $(UPGRADE_DIR); \
	    scripts/private-postgres.sh $(PG) $(UPGRADE_DIR); \
	    scripts/build-commit.sh $$release $(UPGRADE_DIR)/bin/pg_config; \
	    CLOUDSYNC_BINDIR=$(UPGRADE_DIR)/bin CLOUDSYNC_NEW_BINDIR=$(DEBUG_BIN) \
	        cargo test -p cloudsync-pg-test --test server -- --ignored live_upgrade; \
	done

package: install-release
	scripts/package.sh $(RELEASE_BIN)/pg_config dist

test-packages: setup-tests install-release
	scripts/test-packages.sh $(PG) $(RELEASE_BIN)/pg_config cargo run -q -p cloudsync-bench --bin demo

lint: setup-tests
	cargo fmt --all --check
	cargo clippy --workspace --all-targets $(FEATURES) -- -D warnings
	cargo fmt --manifest-path fuzz/Cargo.toml --check
	cargo clippy --manifest-path fuzz/Cargo.toml -- -D warnings
	npm run lint
	shellcheck scripts/*.sh .ci/run

setup:
	scripts/setup.sh $(PG)
	scripts/private-postgres.sh $(PG) $(dir $(DEBUG_BIN))

setup-tests: setup
	scripts/setup-tests.sh $(PG)
	grep -qs '$(DEBUG_BIN)' $(PGRX_HOME)/config.toml || cargo pgrx init --pg$(PG) $(DEBUG_BIN)/pg_config

install-debug: setup
	scripts/build.sh debug $(DEBUG_BIN)/pg_config

install-release: setup
	scripts/private-postgres.sh $(PG) $(dir $(RELEASE_BIN))
	scripts/build.sh release $(RELEASE_BIN)/pg_config

# make && make install, with PG_CONFIG and DESTDIR as for any extension. docs/installing.md lists what it needs.

PG_CONFIG ?= pg_config

pg_config := $(shell command -v "$(PG_CONFIG)")
ifeq ($(pg_config),)
ifneq ($(MAKECMDGOALS),clean)
$(error cannot find $(PG_CONFIG); set PG_CONFIG to the pg_config of the server to build for)
endif
endif

major := $(shell "$(pg_config)" --version 2>/dev/null | sed 's/^[^0-9]*\([0-9]*\).*/\1/')
pkglibdir = $(shell "$(pg_config)" --pkglibdir)
sharedir = $(shell "$(pg_config)" --sharedir)

# Not under CARGO_TARGET_DIR, which sudo does not pass on: `sudo make install` must find the build.
build := target/make/pg$(major)
tools := target/make/tools
sources := Cargo.toml Cargo.lock build.rs pg_stampede.control $(shell find src sql -type f)
pgrx_version := $(shell sed -n 's/^pgrx = "=\(.*\)"$$/\1/p' Cargo.toml)

export PATH := $(CURDIR)/$(tools)/bin:$(PATH)
export PGRX_PG_CONFIG_PATH := $(if $(filter /%,$(pg_config)),,$(CURDIR)/)$(pg_config)
export PGRX_BUILD_FLAGS := --locked

.PHONY: all install uninstall clean

all: $(build)/.built

$(build)/.built: $(sources)
	[ "$$(cargo-pgrx pgrx --version 2>/dev/null)" = "cargo-pgrx $(pgrx_version)" ] || \
		cargo install --locked --root $(tools) --version $(pgrx_version) cargo-pgrx
	rm -rf $(build)
	cargo-pgrx pgrx package --pg-config "$$PGRX_PG_CONFIG_PATH" --out-dir $(build)/staged
	mkdir $(build)/lib $(build)/extension
	mv "$(build)/staged$(pkglibdir)"/pg_stampede.* $(build)/lib
	mv "$(build)/staged$(sharedir)"/extension/pg_stampede* $(build)/extension
	rm -r $(build)/staged
	touch $@

install: all
	mkdir -p "$(DESTDIR)$(pkglibdir)" "$(DESTDIR)$(sharedir)/extension"
	install -m 755 $(build)/lib/* "$(DESTDIR)$(pkglibdir)"
	install -m 644 $(build)/extension/* "$(DESTDIR)$(sharedir)/extension"

uninstall:
	rm -f "$(DESTDIR)$(pkglibdir)"/pg_stampede.* "$(DESTDIR)$(sharedir)"/extension/pg_stampede.control \
		"$(DESTDIR)$(sharedir)"/extension/pg_stampede--*.sql

clean:
	rm -rf target/make/pg*

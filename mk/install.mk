# make install, uninstall, dist and deb. Installing honours PREFIX, DESTDIR and the folders below.

BINDIR ?= $(PREFIX)/bin
INCLUDEDIR ?= $(PREFIX)/include
MANDIR ?= $(PREFIX)/share/man
DOCDIR ?= $(PREFIX)/share/doc/shunt
INSTALL ?= install

PROGRAM_NAMES := shuntc shunt shunt-bench
PLUGIN_FILES := $(foreach name,$(notdir $(patsubst %/,%,$(wildcard transports/*/))),\
	libshunt-$(name).so libshunt-$(name).absent)
INSTALLED_HEADERS := $(wildcard runtime/include/shunt/*.h idl/shunt/*.proto)
PAGES := README.md CHANGELOG.md $(wildcard docs/*.md)
# What the pages link to, without what an example generates when it is tried where it lies.
PAGE_FILES := LICENSE $(wildcard docs/*.svg) $(filter-out %.shunt.c %.shunt.h %_pb2.py,\
	$(wildcard $(addprefix examples/*/,*.c *.h *.proto *.py Makefile CMakeLists.txt)))
MANUAL_FOLDERS := $(sort $(filter-out ./,$(dir $(PAGES) $(PAGE_FILES))))
CMAKE_FILES := ShuntConfig.cmake ShuntConfigVersion.cmake
LIBRARY_FILE := libshunt.so.$(VERSION)

# Outside the folders that the loader searches anyway, programs get a path to the library.
comma := ,
INSTALLED_RPATH = $(if $(filter /lib% /usr/lib%,$(LIBDIR)),, -Wl$(comma)-rpath$(comma)$${libdir})
# $(call relative,PATH,FROM)
relative = $(shell realpath -ms --relative-to='$(2)' '$(1)')
from_cmake = $(call relative,$(1),$(LIBDIR)/cmake/Shunt)

# $(call fill_in,TEMPLATE,FILE)
fill_in = sed -e 's|@VERSION@|$(VERSION)|' -e 's|@PREFIX@|$(PREFIX)|' -e 's|@BINDIR@|$(BINDIR)|' \
	-e 's|@LIBDIR@|$(LIBDIR)|' -e 's|@INCLUDEDIR@|$(INCLUDEDIR)|' -e 's|@RPATH@|$(INSTALLED_RPATH)|' \
	-e 's|@TO_BINDIR@|$(call from_cmake,$(BINDIR))|' -e 's|@TO_INCLUDEDIR@|$(call from_cmake,$(INCLUDEDIR))|' \
	$(1) >'$(DESTDIR)$(2)' && chmod 644 '$(DESTDIR)$(2)'

# $(call put,MODE,FOLDER,FILES) leaves out those that were not built.
put = $(INSTALL) -d '$(DESTDIR)$(2)' && for file in $(3); do \
	[ ! -e "$$file" ] || $(INSTALL) -m $(1) "$$file" '$(DESTDIR)$(2)' || exit; done

# $(call put_page,PAGE) points its links to headers and schemas at the installed ones.
put_page = sed -E 's!\]\((\.\./)?(runtime/include|idl)/shunt/!]($(call relative,$(INCLUDEDIR),$(DOCDIR)/$(dir $(1)))/shunt/!g' \
	$(1) >'$(DESTDIR)$(DOCDIR)/$(1)' && chmod 644 '$(DESTDIR)$(DOCDIR)/$(1)'

# $(call take,FOLDER,NAMES)
take = rm -f $(foreach name,$(2),'$(DESTDIR)$(1)/$(name)')

.PHONY: install uninstall dist deb test-install
install: installable
	$(if $(filter /%,$(firstword $(PREFIX))),,$(error PREFIX must be an absolute path))
	$(Q)$(call put,755,$(BINDIR),$(PROGRAM_NAMES:%=$(BUILD)/bin/%))
	$(Q)$(call put,644,$(LIBDIR),$(STATIC_LIBRARY))
	$(Q)$(INSTALL) -m 644 $(BUILD)/lib/$(SONAME) '$(DESTDIR)$(LIBDIR)/$(LIBRARY_FILE)'
	$(Q)ln -sf $(LIBRARY_FILE) '$(DESTDIR)$(LIBDIR)/$(SONAME)'
	$(Q)ln -sf $(SONAME) '$(DESTDIR)$(LIBDIR)/libshunt.so'
	$(Q)$(call take,$(LIBDIR)/shunt,$(PLUGIN_FILES))
	$(Q)$(call put,644,$(LIBDIR)/shunt,$(PLUGIN_FILES:%=$(BUILD)/lib/shunt/%))
	$(Q)$(call put,644,$(INCLUDEDIR)/shunt,$(INSTALLED_HEADERS))
	$(Q)$(INSTALL) -d $(foreach folder,. examples $(MANUAL_FOLDERS),'$(DESTDIR)$(DOCDIR)/$(folder)')
	$(Q)$(foreach page,$(PAGES),$(call put_page,$(page)) &&) :
	$(Q)for file in $(PAGE_FILES); do $(INSTALL) -m 644 $$file '$(DESTDIR)$(DOCDIR)/'$$file || exit; done
	$(Q)$(INSTALL) -d $(foreach folder,$(LIBDIR)/pkgconfig $(LIBDIR)/cmake/Shunt $(MANDIR)/man1,'$(DESTDIR)$(folder)')
	$(Q)$(call fill_in,packaging/shunt.pc.in,$(LIBDIR)/pkgconfig/shunt.pc)
	$(Q)$(foreach name,$(CMAKE_FILES),$(call fill_in,packaging/$(name).in,$(LIBDIR)/cmake/Shunt/$(name)) &&) :
	$(Q)$(foreach name,$(PROGRAM_NAMES),$(call fill_in,man/$(name).1,$(MANDIR)/man1/$(name).1) &&) :
	@echo 'Installed Shunt $(VERSION) in $(DESTDIR)$(PREFIX).'

# It removes only what Shunt ships, so plugins of others stay.
uninstall:
	$(Q)$(call take,$(BINDIR),$(PROGRAM_NAMES))
	$(Q)$(call take,$(LIBDIR),libshunt.a libshunt.so $(SONAME) $(LIBRARY_FILE) pkgconfig/shunt.pc)
	$(Q)$(call take,$(LIBDIR)/shunt,$(PLUGIN_FILES))
	$(Q)$(call take,$(LIBDIR)/cmake/Shunt,$(CMAKE_FILES))
	$(Q)$(call take,$(INCLUDEDIR)/shunt,$(notdir $(INSTALLED_HEADERS)))
	$(Q)$(call take,$(MANDIR)/man1,$(PROGRAM_NAMES:%=%.1))
	$(Q)$(call take,$(DOCDIR),$(PAGES) $(PAGE_FILES))
	$(Q)for folder in '$(LIBDIR)/shunt' '$(LIBDIR)/cmake/Shunt' '$(INCLUDEDIR)/shunt' \
		$(foreach folder,$(MANUAL_FOLDERS) examples,'$(DOCDIR)/$(folder)') '$(DOCDIR)'; do \
		[ ! -d '$(DESTDIR)'"$$folder" ] || rmdir --ignore-fail-on-non-empty '$(DESTDIR)'"$$folder"; done

# The last commit, not the working tree.
DIST := $(BUILD)/shunt-$(VERSION).tar.gz
dist:
	$(Q)mkdir -p $(BUILD) && git archive --prefix=shunt-$(VERSION)/ -o $(DIST) HEAD
	@echo 'Made $(DIST).'

deb:
	$(Q)scripts/install-packages.sh --check deb
	$(Q)MAKE='$(MAKE) $(PARALLEL)' packaging/make-deb.sh $(VERSION) $(BUILD)

# Installs a fresh clone of the last commit, and uses it as others would.
test-install: packages-package
	$(Q)$(MAKE) $(PARALLEL) all $(CONFORMANCE_TESTS)
	$(Q)tests/install/run.sh $(CONFORMANCE_TESTS)

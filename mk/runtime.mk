# libshunt, with the built-in transports.

PREFIX ?= /usr/local
LIBDIR ?= $(PREFIX)/lib
OBJCOPY ?= objcopy
SONAME := libshunt.so.0

# The schemas of the built-in services. The library keeps their generated code to itself.
GRPC_SCHEMAS := $(wildcard idl/grpc/*/*/*.proto)
SERVICE_HEADERS := $(patsubst %.proto,$(GEN)/%.shunt.h,\
	idl/shunt/admin.proto idl/shunt/debug.proto idl/descriptors.proto $(GRPC_SCHEMAS))
SERVICE_OBJECTS := $(call objects,$(SERVICE_HEADERS:.h=.c))
SERVICE_FLAGS := -I$(GEN)/idl -I$(GEN)/idl/shunt

$(GEN)/idl/grpc/%.shunt.c $(GEN)/idl/grpc/%.shunt.h: idl/grpc/%.proto $(GRPC_SCHEMAS) $(SHUNTC)
	$(call step,SHUNTC)
	$(Q)$(SHUNTC) -I idl -o $(GEN)/idl $<

RUNTIME_OBJECTS := $(call objects,$(wildcard runtime/*/*.c runtime/*/*/*.c)) $(SERVICE_OBJECTS)
BUILT_IN_OBJECTS := $(call objects,$(wildcard transports/tcp/*.c transports/shm/*.c))
LIBRARY_OBJECTS := $(RUNTIME_OBJECTS) $(BUILT_IN_OBJECTS)
LIBRARY_FLAGS := -fPIC -fvisibility=hidden -fno-semantic-interposition
# exception_barrier() adds to these tables.
LIBRARY_FLAGS += -fasynchronous-unwind-tables
# Without it, a prefetch for writing becomes one for reading. Every x86-64 accepts the instruction.
LIBRARY_FLAGS += $(if $(filter x86_64-%,$(shell $(CC) -dumpmachine 2>/dev/null)),-mprfchw)
LIBRARY_LIBS := -ldl

# A transport sees the public headers and nothing of runtime/.
$(RUNTIME_OBJECTS): private PART_FLAGS := -Iruntime $(SERVICE_FLAGS) $(LIBRARY_FLAGS) \
	-DSHUNT_PLUGIN_FOLDER='"$(LIBDIR)/shunt"'
$(call objects,$(wildcard runtime/api/*.c runtime/api/*/*.c runtime/prometheus/*.c)) \
	$(SERVICE_OBJECTS): | $(SERVICE_HEADERS)
GENERATED_HEADERS += $(SERVICE_HEADERS)
$(BUILD)/obj/transports/%.o: private PART_FLAGS += -Itransports $(LIBRARY_FLAGS)
TIDY_FLAGS += -Iruntime -Itransports $(SERVICE_FLAGS) -DSHUNT_PLUGIN_FOLDER='""'

# The folder of installed plugins is compiled in, for programs that have libshunt.a inside.
LIBDIR_STAMP := $(BUILD)/obj/libdir
ifneq ($(LIBDIR),$(strip $(file <$(LIBDIR_STAMP))))
.PHONY: $(LIBDIR_STAMP)
endif
$(LIBDIR_STAMP):
	$(shell mkdir -p $(@D))$(file >$@,$(LIBDIR))
$(call objects,runtime/plugin/registry.c): $(LIBDIR_STAMP)

STATIC_LIBRARY := $(BUILD)/lib/libshunt.a
SHARED_LIBRARY := $(BUILD)/lib/libshunt.so

# One object whose internal symbols are local, so that they cannot collide with a program's.
$(BUILD)/obj/libshunt.o: $(LIBRARY_OBJECTS)
	$(call step,LD)
	$(Q)$(CC) -r -nostdlib $(filter -m% -O% -flto%,$(CFLAGS)) \
		$(if $(filter -flto%,$(CFLAGS)),$(if $(findstring clang,$(shell $(CC) --version)),,-flinker-output=nolto-rel)) $^ -o $@
	$(Q)$(OBJCOPY) --localize-hidden $@

$(STATIC_LIBRARY): $(BUILD)/obj/libshunt.o
	$(call step,AR)
	$(Q)rm -f $@ && $(AR) rcs $@ $^

# It is never unloaded, since its threads may outlive a dlclose().
$(BUILD)/lib/$(SONAME): $(LIBRARY_OBJECTS) abi/libshunt.map
	$(call step,LD)
	$(Q)$(LINK) -shared -Wl,-soname,$(SONAME) -Wl,-Bsymbolic-functions -Wl,-z,nodelete \
		-Wl,--version-script=abi/libshunt.map $(LIBRARY_OBJECTS) $(LIBRARY_LIBS) -o $@

$(SHARED_LIBRARY): $(BUILD)/lib/$(SONAME)
	$(Q)ln -sf $(SONAME) $@

# For use where it lies: it names this tree's headers, and gives programs a path to the library.
$(BUILD)/lib/pkgconfig/shunt.pc: packaging/shunt.pc.in Makefile
	$(call step,GEN)
	$(Q)sed -e 's|@VERSION@|$(VERSION)|' -e 's|@PREFIX@|$(abspath $(BUILD))|' \
		-e 's|@LIBDIR@|$${prefix}/lib|' -e 's|@INCLUDEDIR@|$(CURDIR)/runtime/include|' \
		-e 's|@BINDIR@|$${prefix}/bin|' -e 's|@RPATH@| -Wl,-rpath,$${libdir}|' $< >$@

installable: $(STATIC_LIBRARY) $(SHARED_LIBRARY) $(BUILD)/lib/pkgconfig/shunt.pc

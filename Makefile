# make             the compiler, the library, the tools and the examples, under build/
# make install     and uninstall; they honour PREFIX, LIBDIR and DESTDIR
# make dist, deb   a tarball of the last commit; Debian packages, with debug symbols
#
# These install the packages that they lack first:
# make demo        build every plugin and tool, then generate, serve and call
# make wheel       the Python package, in build/wheel
# make test        every test that needs no device
# make test-tls, test-ofi, test-rdma, test-gpu, test-install, test-pip, fuzz, soak    see docs/testing.md
# make test-grpc   Shunt against stock gRPC programs; also test-grpc-quick and test-grpc-lane
# make test-torch  the Python package with CPU PyTorch, which it fetches
# make test-rdma-all  the RDMA tests on every software device and profile, in QEMU
# make nic-check PEER=HOST  check and measure RDMA between this host and another
# make conformance protobuf's conformance suite, which it fetches under build/
# make bench       Shunt beside its peers and the bare floors; also bench-rdma and bench-codec
# make lint        clang-format, clang-tidy, the scripts' linters and the include order
# make check-abi   compare the public ABI with its record
# make check-released  run the programs, plugins and peers of release 0.1.0 with this tree's
#
# CC, CFLAGS, CPPFLAGS and LDFLAGS are honoured. BUILD=DIR builds elsewhere, WERROR=1 makes
# warnings errors, SANITIZE=address,undefined instruments everything, V=1 shows the commands.
# WITH_RDMA=1 fails without the rdma plugin's libraries, and WITH_RDMA=0 leaves it out.
# WITH_TLS does the same for the tls plugin and OpenSSL, WITH_OFI for ofi and libfabric,
# WITH_GRPC for grpc, nghttp2 and zlib, and WITH_HTTP for http and llhttp.
# WITH_CUDA does the same for the cuda plugin and cuda.h, whose folder CUDA_INCLUDE may name.

VERSION := 0.2.0
BUILD ?= build

all: installable
include mk/rules.mk
include mk/packages.mk
include mk/compiler.mk
include mk/runtime.mk
include mk/examples.mk
include mk/routes.mk
include mk/topology.mk
include mk/rig.mk
include mk/tests.mk
include mk/programs.mk
include mk/bench.mk
include mk/tool.mk
include mk/protobuf.mk
include mk/plugin.mk
include mk/cuda.mk
include mk/rdma.mk
include mk/rdma-shim.mk
include mk/tls.mk
include mk/grpc.mk
include mk/http.mk
include mk/ofi.mk
include mk/interop.mk
include mk/soak.mk
include mk/simulation.mk
include mk/fuzz.mk
include mk/python.mk
include mk/tensors.mk
include mk/docs.mk
include mk/run-tests.mk
include mk/install.mk
include mk/abi.mk
include mk/released.mk
include mk/lint.mk

.PHONY: all installable clean
clean:
	rm -rf $(BUILD)

-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)

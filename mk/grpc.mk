# The grpc plugin. Without it, a server refuses gRPC clients and a channel cannot call gRPC servers.

GRPC_LACKS := $(call unless_found,'libnghttp2 >= 1.43' zlib,pkg-config found no nghttp2 1.43 or no \
	zlib; install libnghttp2-dev and zlib1g-dev)
GRPC_FLAGS = $(shell $(PKG_CONFIG) --cflags libnghttp2 zlib)
GRPC_LIBS = $(shell $(PKG_CONFIG) --libs libnghttp2 zlib) -lresolv
$(eval $(call plugin,grpc,GRPC))

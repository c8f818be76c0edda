# Builds the client from the .proto files alone. On Debian: apt install g++ make pkg-config libgrpc++-dev protobuf-compiler-grpc
PROTO ?= ../../proto
BUILD ?= build
CXXFLAGS ?= -O2

NAMES := controller local slicing edge quota
STUBS := $(BUILD)/slotwise/proto/v1
SOURCES := $(NAMES:%=$(STUBS)/%.pb.cc) $(STUBS)/controller.grpc.pb.cc

$(BUILD)/client: client.cc $(NAMES:%=$(PROTO)/v1/%.proto)
	mkdir -p $(BUILD)
	protoc -Islotwise/proto=$(PROTO) --cpp_out=$(BUILD) --grpc_out=$(BUILD) \
		--plugin=protoc-gen-grpc=$$(command -v grpc_cpp_plugin) $(NAMES:%=slotwise/proto/v1/%.proto)
	$(CXX) -std=c++17 $(CXXFLAGS) -I$(BUILD) client.cc $(SOURCES) $$(pkg-config --cflags --libs grpc++ protobuf) -o $@

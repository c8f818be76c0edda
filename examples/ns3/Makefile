# On Debian: apt install g++ make pkg-config libns3-dev libgsl-dev libsqlite3-dev libgrpc++-dev protobuf-compiler-grpc
PROTO ?= ../../proto
BUILD ?= build
CXXFLAGS ?= -O1

NAMES := controller slicing edge quota
STUBS := $(BUILD)/slotwise/proto/v1
SOURCES := $(NAMES:%=$(STUBS)/%.pb.cc) $(STUBS)/controller.grpc.pb.cc
NS3 := core network internet mobility propagation spectrum point-to-point applications lte

$(BUILD)/cell: cell.cc slices.h controller.h $(BUILD)/stubs.o
	$(CXX) -std=c++17 $(CXXFLAGS) -I$(BUILD) cell.cc $(BUILD)/stubs.o $(NS3:%=-lns3-%) \
		$$(pkg-config --cflags --libs grpc++ protobuf) -o $@

$(BUILD)/stubs.o: $(NAMES:%=$(PROTO)/v1/%.proto)
	mkdir -p $(BUILD)
	protoc -Islotwise/proto=$(PROTO) --cpp_out=$(BUILD) --grpc_out=$(BUILD) \
		--plugin=protoc-gen-grpc=$$(command -v grpc_cpp_plugin) $(NAMES:%=slotwise/proto/v1/%.proto)
	$(CXX) -std=c++17 $(CXXFLAGS) -I$(BUILD) -r $(SOURCES) -o $@

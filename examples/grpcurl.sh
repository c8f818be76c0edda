#!/bin/sh
# A cell's whole life with grpcurl, against a running `slotwise serve`: sh examples/grpcurl.sh [HOST:PORT]
set -eu
address=${1:-127.0.0.1:50051}
call() { grpcurl -plaintext -d "$2" "$address" "$1"; }
service=slotwise.proto.v1.ControllerService

call grpc.health.v1.Health/Check '{}'

call $service/OpenCell '{"cell": {"cell_id": "grpcurl-example", "slot_seconds": 1, "slicing": {
  "blocks": 20, "block_bytes": 1000, "slices": [{"name": "video"}, {"name": "control", "deadline_slots": 5}]}}}'

call $service/Decide '{"reports": [{"cell_id": "grpcurl-example", "slot": 0, "slicing": {
  "applied_blocks": [10, 10], "backlog_bytes": [15000, 0], "served_bytes": [10000, 2000]}}]}'

call $service/CloseCell '{"cell_id": "grpcurl-example"}'

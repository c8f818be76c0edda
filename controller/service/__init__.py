"""The serving process: cells behind gRPC, all on one event loop. Start reading at server.py."""

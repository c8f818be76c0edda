"""The gRPC contract. The .proto files are the manual; `make proto` generates the rest."""

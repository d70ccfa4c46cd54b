"""The HTTP port: the Connect and gRPC-Web gateway, and the console."""

"""The gRPC transport that the client, the services and outside executors share."""

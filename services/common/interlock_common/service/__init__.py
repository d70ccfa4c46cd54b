"""The runtime of a service: its context from the host, and the serving and calling of executors."""

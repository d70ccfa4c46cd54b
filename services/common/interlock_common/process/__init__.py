"""Child processes: supervision, bubblewrap sandboxing and JSON-RPC over stdio."""

"""Compares Interlock with its peers.

Each `bench_NAME.py` has a `run_benchmark(directory)` that records results.
"""

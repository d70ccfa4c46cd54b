"""Membership, relaying and routing between processes. A single-process server never imports it."""

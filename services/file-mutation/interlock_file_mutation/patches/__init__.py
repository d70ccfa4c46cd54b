"""Parses patches into sections and applies their hunks to bytes. Nothing here accesses the file system."""

"""Parses and matches shell lines without accessing the file system."""

"""Text operations on file content: decoding, literal replacement and three-way merge."""

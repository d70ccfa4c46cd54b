"""The methods of `AsyncClient`, as one mixin for each domain."""

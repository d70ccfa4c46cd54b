"""Authentication and authorization: signing keys, tokens and the access control list."""

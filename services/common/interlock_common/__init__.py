"""The libraries that the services share."""

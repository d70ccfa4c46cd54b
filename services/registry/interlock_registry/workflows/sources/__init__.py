"""The sources of workflow packages: local catalogs and GitHub Releases."""

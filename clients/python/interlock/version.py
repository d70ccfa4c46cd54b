"""The version of the Interlock distribution."""

VERSION = "0.2.0"

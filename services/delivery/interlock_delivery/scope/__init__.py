"""The rules for which paths a delivery may change."""

"""Traces, logs and metrics over OTLP, derived from the event log. Imported only when the export is on."""

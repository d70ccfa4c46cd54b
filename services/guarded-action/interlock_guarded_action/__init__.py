"""The guarded-action service: evaluates proposals, records decisions and supervises runs."""

"""Rules that turn an action's facts into allow, ask or deny."""

"""Each checker takes a History and yields (violation, location) for every violation of its promise."""

from fault_injection.checkers import discreet, durable, files, gapless, once


def list_violations(history):
    checkers = durable, once, files, gapless, discreet
    return [violation for checker in checkers for violation in checker.check_history(history)]

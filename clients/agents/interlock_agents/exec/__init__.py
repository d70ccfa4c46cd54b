"""`interlock exec`: runs an agent under the tracer, and records its writes as actions of one session."""

"""The write-ahead journal: atomic application, rollback, crash recovery and backup retention."""

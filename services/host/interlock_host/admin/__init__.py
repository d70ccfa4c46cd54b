"""Administration of a home: settings, backups, certificates, tokens, login codes and bypasses."""

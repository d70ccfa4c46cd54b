"""The provider capabilities that a role can require."""

RESUME = "resume"  # The agent can resume a conversation in a new process.
CONFINED = "confined"  # It runs under bubblewrap, with the worktree read-only and Interlock's home hidden.
NO_OWN_TOOLS = "no-own-tools"  # Its built-in tools are disabled, so it also reads only through Interlock.

CAPABILITIES = (CONFINED, NO_OWN_TOOLS, RESUME)

"""One module for each command.

Its docstring is the help text, and its `add_arguments` sets the handler `run`.
"""

COMMAND_GROUPS = {
    "start": {
        "exec": "run any agent, with every write recorded for undo",
        "serve": "guard directories",
        "connect": "make Claude Code, Codex or Gemini CLI ask Interlock",
        "doctor": "check the server and the agents, and suggest fixes",
        "status": "show the server's state and the pending count",
        "workspace": "add, remove or list guarded directories",
        "token": "create or revoke an agent's token",
        "mcp": "serve a directory to an agent over MCP",
    },
    "decide": {
        "open": "open the console in a browser",
        "review": "decide pending actions with single keys",
        "pending": "list pending actions",
        "show": "show an action with its diff",
        "approve": "approve actions, whole or in part",
        "reject": "reject actions",
        "undo": "reverse actions, keeping later edits",
        "grants": "list or revoke grants, which allow actions without review",
        "freeze": "make every agent's proposals wait",
        "thaw": "end a freeze",
        "bypass": "let agents work unguarded for a limited time",
    },
    "propose": {
        "write": "create or overwrite a file",
        "edit": "replace text in a file",
        "patch": "apply a diff",
        "rm": "delete files or directories",
        "mv": "move or rename",
        "mkdir": "make directories",
        "cat": "read a file",
        "run": "run a command, with its changes captured for undo",
        "propose": "propose an action of any other kind, as JSON",
        "git": "commit, branch, merge, stash or push, with a preview and undo",
        "wait": "wait until an action is final",
        "cancel": "withdraw or stop actions",
    },
    "share a workspace": {
        "claim": "reserve paths for one agent session",
        "intents": "list who has claimed what",
        "renew": "extend intents",
        "release": "end intents",
    },
    "deliver": {
        "workflow": "start, check, pack, publish or list workflow packages",
        "delivery": "run a task through a workflow, with verified goals",
        "providers": "probe the agents that can play a workflow's roles",
    },
    "follow": {
        "log": "list actions, with who asked and who decided",
        "watch": "print events as they happen",
        "executors": "list the executors and their readiness",
    },
    "set up": {
        "service": "start the server at login",
        "policy": "check a policy, or explain what it would do",
        "config": "create, check or show the settings",
        "home": "back up the history and every undo, or restore them",
        "secrets": "make a team's signing key, CA and certificate",
        "key": "rotate, list or retire the keys that sign tokens",
        "completion": "print a shell's completion script",
    },
}

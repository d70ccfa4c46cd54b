"""The asyncio client. `Client` runs the same methods without an event loop."""

from interlock._client.actions import ActionsMixin
from interlock._client.admin import AdminMixin
from interlock._client.deliveries import DeliveriesMixin
from interlock._client.intents import IntentsMixin
from interlock._client.policy import PolicyMixin
from interlock._client.review import ReviewMixin
from interlock._client.workflows import WorkflowsMixin


class AsyncClient(
    ActionsMixin, ReviewMixin, IntentsMixin, PolicyMixin, DeliveriesMixin, AdminMixin, WorkflowsMixin
):
    """The asyncio client. A failed call raises InterlockError; a denied or failed action is returned.

    Args:
        address: The server's address. Default: `$INTERLOCK_ADDRESS`, or else the server in the home. Given
            several, in a list or comma-separated, the client uses one until it fails, and then the next.
        token: A token, or a function that returns the current one. Default: `$INTERLOCK_TOKEN`.
        workspace: A directory or a workspace's name. Optional if the server has only one workspace.
        session: The agent session that proposals and intents belong to.
        patience: The retry timeout: how many seconds a call is retried while the server is unavailable.
        ca: The certificate file of the CA that signed the servers' certificates. Default: `$INTERLOCK_CA`.
            TLS is always used for a non-loopback address.
        traceparent: A W3C traceparent, or a function that returns the current one. Proposals and
            deliveries join that trace.
    """

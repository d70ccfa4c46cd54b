"""The blocking client: `AsyncClient`'s methods, run over a connection that never suspends."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from functools import wraps
from typing import Concatenate, ParamSpec, Self, TypeVar

from interlock.async_client import AsyncClient
from interlock.proposals import StrPath
from interlock.rpc.addresses import Addresses
from interlock.rpc.connection import BlockingConnection

P = ParamSpec("P")
T = TypeVar("T")


class _BlockingAsyncClient(AsyncClient):
    """An `AsyncClient` whose connection blocks, so that its coroutines never suspend."""

    _connection_type = BlockingConnection


def _run_to_completion(awaitable: Awaitable[T]) -> T:
    try:
        awaitable.__await__().send(None)
    except StopIteration as stop:
        result: T = stop.value
        return result
    raise RuntimeError("A blocking call suspended.")


def _make_blocking(
    method: Callable[Concatenate[AsyncClient, P], Awaitable[T]],
) -> "Callable[Concatenate[Client, P], T]":
    @wraps(method)
    def call_method(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return _run_to_completion(method(self._inner, *args, **kwargs))

    return call_method


def _make_blocking_iterator(
    method: Callable[Concatenate[AsyncClient, P], AsyncGenerator[T, None]],
) -> "Callable[Concatenate[Client, P], Generator[T, None, None]]":
    @wraps(method)
    def iterate_items(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> Generator[T, None, None]:
        items = method(self._inner, *args, **kwargs)
        try:
            while True:
                yield _run_to_completion(anext(items))
        except StopAsyncIteration:
            return
        finally:
            _run_to_completion(items.aclose())

    return iterate_items


class Client:
    """The blocking client. It is thread-safe. See `AsyncClient` for the arguments."""

    def __init__(
        self,
        address: Addresses | None = None,
        token: str | Callable[[], str] | None = None,
        workspace: StrPath | None = None,
        *,
        session: str = "",
        patience: float = 5,
        ca: StrPath | None = None,
        traceparent: str | Callable[[], str | None] | None = None,
    ) -> None:
        self._inner = _BlockingAsyncClient(
            address, token, workspace, session=session, patience=patience, ca=ca, traceparent=traceparent
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self.close()

    close = _make_blocking(AsyncClient.close)

    propose = _make_blocking(AsyncClient.propose)
    propose_with_preview = _make_blocking(AsyncClient.propose_with_preview)
    preview = _make_blocking(AsyncClient.preview)
    write = _make_blocking(AsyncClient.write)
    edit = _make_blocking(AsyncClient.edit)
    patch = _make_blocking(AsyncClient.patch)
    delete = _make_blocking(AsyncClient.delete)
    move = _make_blocking(AsyncClient.move)
    rename = _make_blocking(AsyncClient.rename)
    mkdir = _make_blocking(AsyncClient.mkdir)
    read = _make_blocking(AsyncClient.read)
    run = _make_blocking(AsyncClient.run)
    git = _make_blocking(AsyncClient.git)
    undo = _make_blocking(AsyncClient.undo)
    undo_proposal = _make_blocking(AsyncClient.undo_proposal)

    claim = _make_blocking(AsyncClient.claim)
    renew = _make_blocking(AsyncClient.renew)
    release = _make_blocking(AsyncClient.release)
    close_session = _make_blocking(AsyncClient.close_session)
    intents = _make_blocking(AsyncClient.intents)

    approve = _make_blocking(AsyncClient.approve)
    proposed_file = _make_blocking(AsyncClient.proposed_file)
    reject = _make_blocking(AsyncClient.reject)
    cancel = _make_blocking(AsyncClient.cancel)
    freeze = _make_blocking(AsyncClient.freeze)
    thaw = _make_blocking(AsyncClient.thaw)

    explain_command = _make_blocking(AsyncClient.explain_command)
    explain_path = _make_blocking(AsyncClient.explain_path)
    unreadable = _make_blocking(AsyncClient.unreadable)
    draft_grant = _make_blocking(AsyncClient.draft_grant)
    grant = _make_blocking(AsyncClient.grant)
    approve_and_grant = _make_blocking(AsyncClient.approve_and_grant)
    grants = _make_blocking(AsyncClient.grants)
    revoke_grant = _make_blocking(AsyncClient.revoke_grant)

    get = _make_blocking(AsyncClient.get)
    detail = _make_blocking(AsyncClient.detail)
    wait = _make_blocking(AsyncClient.wait)
    actions = _make_blocking_iterator(AsyncClient.actions)
    output = _make_blocking(AsyncClient.output)
    stream_output = _make_blocking_iterator(AsyncClient.stream_output)
    changes = _make_blocking(AsyncClient.changes)
    backup = _make_blocking_iterator(AsyncClient.backup)
    watch = _make_blocking_iterator(AsyncClient.watch)

    create_delivery = _make_blocking(AsyncClient.create_delivery)
    deliveries = _make_blocking_iterator(AsyncClient.deliveries)
    delivery = _make_blocking(AsyncClient.delivery)
    delivery_detail = _make_blocking(AsyncClient.delivery_detail)
    follow_delivery = _make_blocking_iterator(AsyncClient.follow_delivery)
    wait_for_delivery = _make_blocking(AsyncClient.wait_for_delivery)
    recover_delivery = _make_blocking(AsyncClient.recover_delivery)
    finish_step = _make_blocking(AsyncClient.finish_step)
    abandon_delivery = _make_blocking(AsyncClient.abandon_delivery)
    set_goal = _make_blocking(AsyncClient.set_goal)
    remove_goal = _make_blocking(AsyncClient.remove_goal)
    evaluate_goals = _make_blocking(AsyncClient.evaluate_goals)
    add_note = _make_blocking(AsyncClient.add_note)
    transcript = _make_blocking_iterator(AsyncClient.transcript)
    providers = _make_blocking(AsyncClient.providers)

    status = _make_blocking(AsyncClient.status)
    storage = _make_blocking(AsyncClient.storage)
    revoke_tokens = _make_blocking(AsyncClient.revoke_tokens)
    revocations = _make_blocking(AsyncClient.revocations)
    locate = _make_blocking(AsyncClient.locate)
    workspaces = _make_blocking(AsyncClient.workspaces)
    add_workspace = _make_blocking(AsyncClient.add_workspace)
    remove_workspace = _make_blocking(AsyncClient.remove_workspace)
    entries = _make_blocking(AsyncClient.entries)
    probe = _make_blocking(AsyncClient.probe)
    diagnostics = _make_blocking(AsyncClient.diagnostics)

    publish_workflow = _make_blocking(AsyncClient.publish_workflow)
    fetch_workflow = _make_blocking(AsyncClient.fetch_workflow)
    workflows = _make_blocking(AsyncClient.workflows)

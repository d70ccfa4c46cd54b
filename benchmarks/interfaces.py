"""Runs a job of `bench_survey` through each interface."""

import asyncio
import inspect
import os
import struct
import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cache, partial
from http.client import HTTPConnection
from typing import Any

import grpc
from google.protobuf import json_format
from google.protobuf.message_factory import GetMessageClass

from benchmarks.features import Job
from interlock import AsyncClient
from interlock.v1 import delivery_pb2, file_mutation_pb2, guarded_action_pb2, observation_pb2, workflow_pb2
from support import hooks
from support.checks import get_state
from support.mcp_client import connect_client, make_mcp_parameters
from support.subprocess_server import INTERLOCK, SubprocessServer

Interface = tuple[
    str, Callable[[Job], object]
]  # The Job field that it needs, and the function that runs the job.

_METHODS = {
    method.name: method
    for module in (delivery_pb2, file_mutation_pb2, guarded_action_pb2, observation_pb2, workflow_pb2)
    for service in module.DESCRIPTOR.services_by_name.values()
    for method in service.methods
}
_FRAME = struct.Struct(">BI")  # Connect's flags and length, before each message of a stream.


def make_client_interface(server: SubprocessServer) -> Interface:
    """Returns the interface that uses the blocking Python client."""
    clients = {"agent": server.agent, "reviewer": server.reviewer}
    return "client", lambda job: _complete_calls(job.client(clients[job.role]), _collect_response)


@contextmanager
def open_interfaces(server: SubprocessServer) -> Iterator[dict[str, Interface]]:
    """Connects to `server` through every interface, and yields them by name."""
    tokens = {"agent": server.issue_token("ada", "agent"), "reviewer": server.issue_token("rex", "reviewer")}
    with ExitStack() as exit_stack:
        channel = exit_stack.enter_context(
            grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)])
        )
        http = exit_stack.enter_context(closing(HTTPConnection(server.web.removeprefix("http://"))))
        model = exit_stack.enter_context(
            connect_client(make_mcp_parameters(server, INTERLOCK_TOKEN=tokens["agent"]))
        )
        loop = exit_stack.enter_context(asyncio.Runner())
        clients = {role: AsyncClient(server.address, token, server.root) for role, token in tokens.items()}
        for client in clients.values():
            exit_stack.callback(loop.run, client.close())
        hooks.write_agent_tokens(server)
        session = hooks.HookSession(server)

        def make_rpc_interface(send: Callable[..., Any]) -> Interface:
            return "rpc", lambda job: job.rpc(partial(_call_method, send, f"Bearer {tokens[job.role]}"))

        def run_with_async_client(job: Job) -> object:
            return _complete_calls(
                job.client(clients[job.role]), lambda call: loop.run(_await_response(call))
            )

        def run_with_cli(job: Job) -> object:
            if job.stop_text:
                return _read_cli_until_stop_text(job, server.env | {"INTERLOCK_TOKEN": tokens[job.role]})
            result = server.run_cli(*job.cli, token=tokens[job.role], stdin=job.stdin.encode())
            assert result.returncode == 0, result
            return result.stdout

        def run_with_hooks(job: Job) -> None:
            tool, arguments, apply_effect = job.hook
            assert session.send_before_event(tool, **arguments).verdict in ("allow", "silent")
            apply_effect()
            assert get_state(session.send_after_event()) == "EXECUTED"

        yield {
            "gRPC": make_rpc_interface(partial(_send_over_grpc, channel)),
            "Client": make_client_interface(server),
            "AsyncClient": ("client", run_with_async_client),
            "Gateway": make_rpc_interface(partial(_send_over_http, http)),
            "MCP": ("mcp", lambda job: model(job.mcp[0], **job.mcp[1])),
            "Hooks": ("hook", run_with_hooks),
            "CLI": ("cli", run_with_cli),
        }


def _read_cli_until_stop_text(job: Job, env: dict[str, str]) -> str:
    with subprocess.Popen([INTERLOCK, *job.cli], env=env, stdout=subprocess.PIPE, text=True) as process:
        output = ""
        while job.stop_text not in output and (line := process.stdout.readline()):
            output += line
        process.kill()
    return output


def _complete_calls(calls: Any, complete_call: Callable[[Any], object]) -> object:
    """Completes a client call, or each call that a job's `call_client` generator yields.

    Returns the last response.
    """
    if not (inspect.isgenerator(calls) and calls.__name__ == "call_client"):
        return complete_call(calls)
    response = None
    try:
        while True:
            response = complete_call(calls.send(response))
    except StopIteration:
        return response


def _collect_response(response: Any) -> object:
    return list(response) if inspect.isgenerator(response) else response


async def _await_response(call: Any) -> object:
    return [item async for item in call] if inspect.isasyncgen(call) else await call


def _call_method(send: Callable[..., Any], bearer: str, name: str, /, **fields: object) -> Any:
    method = _METHODS[name]
    if "request_id" in method.input_type.fields_by_name:
        fields["request_id"] = os.urandom(16).hex()
    path, request = (
        f"/{method.containing_service.full_name}/{name}",
        GetMessageClass(method.input_type)(**fields),
    )
    return send(path, request, GetMessageClass(method.output_type), bearer, method.server_streaming)


def _send_over_grpc(
    channel: grpc.Channel, path: str, request: Any, response_type: Any, bearer: str, is_streaming: bool
) -> Any:
    stub = _create_stub(channel, path, type(request), response_type, is_streaming)
    response = stub(request, metadata=[("authorization", bearer)])
    return list(response) if is_streaming else response


@cache
def _create_stub(
    channel: grpc.Channel, path: str, request_type: Any, response_type: Any, is_streaming: bool
) -> Any:
    create_callable = channel.unary_stream if is_streaming else channel.unary_unary
    return create_callable(path, request_type.SerializeToString, response_type.FromString)


def _send_over_http(
    http: HTTPConnection, path: str, request: Any, response_type: Any, bearer: str, is_streaming: bool
) -> Any:
    body = json_format.MessageToJson(request, indent=None).encode()
    content_type = "application/connect+json" if is_streaming else "application/json"
    with closing(http):
        framed = _FRAME.pack(0, len(body)) + body if is_streaming else body
        http.request("POST", path, framed, {"authorization": bearer, "content-type": content_type})
        response = http.getresponse()
        assert response.status == 200, response.read()
        if not is_streaming:
            return json_format.Parse(response.read(), response_type())
        messages = []
        while not (head := _FRAME.unpack(response.read(_FRAME.size)))[0]:
            messages.append(json_format.Parse(response.read(head[1]), response_type()))
        assert b"error" not in response.read()
        return messages

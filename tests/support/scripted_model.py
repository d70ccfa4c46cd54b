"""A model that follows a script, behind OpenAI's Responses and Chat Completions and Anthropic's Messages."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def make_tool_call(name, namespace=None, **arguments):
    """Returns a call of the function tool `name`. An MCP server's tools have a `namespace`."""
    item = {"type": "function_call", "name": name, "arguments": json.dumps(arguments)}
    return item | ({"namespace": namespace} if namespace else {})


def make_shell_call(line, **options):
    return make_tool_call("exec_command", cmd=line, login=False, **options)


def make_patch_call(body):
    return {"type": "custom_tool_call", "name": "apply_patch", "input": wrap_patch(body)}


def wrap_patch(body):
    return f"*** Begin Patch\n{body}\n*** End Patch\n"


def make_message(text):
    """Returns an assistant message, which ends the agent's turn."""
    return {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}


def make_error_response(message):
    """Returns a step that fails the request with HTTP 401."""
    return {"type": "error", "message": message}


class ScriptedModel:
    """Answers each request with the next step, and after the last one with "Done."

    A step is a tool call, a list of parallel calls, or a function of the model that returns either.
    """

    def __init__(self, *steps):
        self.requests, self.keys = [], set()
        self._steps, self._call_count = list(steps), 0

    @property
    def results(self):
        """The tool results that the agent has sent to the model so far, in order."""
        request = self.requests[-1]
        outputs = [
            item["output"] for item in request.get("input", ()) if "call_output" in item.get("type", "")
        ]
        outputs += [item["content"] for item in request.get("messages", ()) if item["role"] == "tool"]
        return [output if isinstance(output, str) else json.dumps(output) for output in outputs]

    def __enter__(self):
        model = self

        class Handler(BaseHTTPRequestHandler):
            """Answers the agent's requests with server-sent events."""

            def do_POST(self):
                model.keys.add(self.headers.get("authorization", "").removeprefix("Bearer "))
                request = json.loads(self.rfile.read(int(self.headers["content-length"])))
                status, body = model._build_response(self.path, request)
                self.send_response(status)
                self.send_header("content-type", "text/event-stream")
                self.send_header("content-length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_arguments):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.port = self._server.server_port
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_error):
        self._server.shutdown()
        self._server.server_close()

    def _build_response(self, path, request):
        is_messages_api = path.startswith("/v1/messages")
        if is_messages_api and not request.get("tools"):  # Such as Claude Code's request for a title.
            return 200, _to_messages_stream([make_message("Done.")])
        self.requests.append(request)
        items = list(self._iter_next_items())
        if is_messages_api:
            return 200, _to_messages_stream(items)
        if items[0]["type"] == "error":
            return 401, json.dumps({"error": {"message": items[0]["message"]}}).encode()
        return 200, _to_chat_stream(items) if "messages" in request else self._to_responses_stream(items)

    def _to_responses_stream(self, items):
        response = {"id": f"response-{len(self.requests)}"}
        events = [
            {"type": "response.created", "response": response},
            *({"type": "response.output_item.done", "item": item} for item in items),
            {"type": "response.completed", "response": response},
        ]
        return _encode_events(events)

    def _iter_next_items(self):
        if not self._steps:
            yield make_message("Done.")
            return
        step = self._steps.pop(0)
        step = step(self) if callable(step) else step
        for item in step if isinstance(step, list) else [step]:
            self._call_count += 1
            yield {"call_id": f"call-{self.port}-{self._call_count}", **item}


def _encode_events(events):
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events).encode()


def _to_messages_stream(items):
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": items[0].get("call_id", "text"), "role": "assistant", "content": [], "usage": usage}
    events = [{"type": "message_start", "message": {"type": "message", "model": "scripted", **message}}]
    for index, item in enumerate(items):
        if item["type"] == "message":
            block, delta = (
                {"type": "text", "text": ""},
                {"type": "text_delta", "text": item["content"][0]["text"]},
            )
        else:
            block = {"type": "tool_use", "id": item["call_id"], "name": item["name"], "input": {}}
            delta = {"type": "input_json_delta", "partial_json": item["arguments"]}
        events += [
            {"type": "content_block_start", "index": index, "content_block": block},
            {"type": "content_block_delta", "index": index, "delta": delta},
            {"type": "content_block_stop", "index": index},
        ]
    stop_reason = "end_turn" if items[-1]["type"] == "message" else "tool_use"
    events.append({"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": usage})
    return _encode_events([*events, {"type": "message_stop"}])


def _to_chat_stream(items):
    text = "".join(item["content"][0]["text"] for item in items if item["type"] == "message")
    calls = [
        {"index": index, "id": item["call_id"], "function": {key: item[key] for key in ("name", "arguments")}}
        for index, item in enumerate(items)
        if item["type"] == "function_call"
    ]
    choices = [
        {"delta": {"role": "assistant", "content": text, "tool_calls": calls}},
        {"delta": {}, "finish_reason": "tool_calls" if calls else "stop"},
    ]
    chunks = [json.dumps({"choices": [{"index": 0, **choice}]}) for choice in choices]
    return "".join(f"data: {chunk}\n\n" for chunk in [*chunks, "[DONE]"]).encode()

"""An executor made of grpcio and the generated stubs alone, by the steps in docs/executors.md.

It appends each text to a file. It copies its facts from the input unvalidated, as a faulty executor might.
"""

import hashlib
import json
import os
import secrets
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
from google.protobuf.json_format import MessageToDict, ParseDict

from interlock.v1 import executor_pb2 as pb
from interlock.v1 import executor_pb2_grpc, registry_pb2, registry_pb2_grpc
from interlock.v1.errors_pb2 import CUT_OFF

VERSION, SECRET = "1", secrets.token_hex()
STATE_DIRECTORY = Path(os.environ["STATE_DIRECTORY"])
SCHEMA = {"type": "object", "required": ["text"], "properties": {"text": {"type": "string"}}}


def authenticate_caller(context):
    if not secrets.compare_digest(dict(context.invocation_metadata())["authorization"], f"Bearer {SECRET}"):
        context.abort(grpc.StatusCode.UNAUTHENTICATED, "Wrong secret.")


def make_plan(job):
    data = MessageToDict(job.proposal.json)
    digest = hashlib.sha256(json.dumps([VERSION, data], sort_keys=True).encode()).hexdigest()
    return pb.Plan(
        digest=digest, preview={"text": data["text"]}, facts=ParseDict(data.get("facts", {}), pb.Facts())
    )


class Logger(executor_pb2_grpc.ExecutorServiceServicer):
    """Implements ExecutorService. Records each run in a file named for its id."""

    def Probe(self, request, context):
        authenticate_caller(context)
        return pb.ProbeResponse()

    def Plan(self, request, context):
        authenticate_caller(context)
        return pb.PlanResponse(plan=make_plan(request.job))

    def Execute(self, request, context):
        authenticate_caller(context)
        record, planned = STATE_DIRECTORY / request.run_id, make_plan(request.job)
        if not record.exists():
            if request.stop_reason or planned.digest != request.digest:
                yield pb.ExecuteResponse(result={"outcome": pb.OUTCOME_STALE})
                return
            record.touch()
            with (STATE_DIRECTORY / "log").open("a") as log:
                log.write(planned.preview.text)
            record.write_bytes(
                pb.Result(outcome=pb.OUTCOME_SUCCEEDED, facts=planned.facts).SerializeToString()
            )
            yield pb.ExecuteResponse(output={"data": b"logged"})
        cut_off = pb.Result(outcome=pb.OUTCOME_INTERRUPTED, reason=CUT_OFF)
        yield pb.ExecuteResponse(
            result=pb.Result.FromString(saved) if (saved := record.read_bytes()) else cut_off
        )

    def Cancel(self, request, context):
        authenticate_caller(context)
        return pb.CancelResponse()


server = grpc.server(ThreadPoolExecutor(1))  # One call at a time, so a run is never seen in progress.
executor_pb2_grpc.add_ExecutorServiceServicer_to_server(Logger(), server)
port = server.add_insecure_port("127.0.0.1:0")
server.start()

registry = registry_pb2_grpc.RegistryServiceStub(
    grpc.insecure_channel(os.environ["INTERLOCK_ADDRESS"], [("grpc.enable_http_proxy", 0)])
)
registration = registry_pb2.RegisterRequest(
    family="hosted",
    version=VERSION,
    kinds=[{"name": "log", "input_schema": json.dumps(SCHEMA)}],
    route={"address": f"127.0.0.1:{port}", "secret": SECRET},
)
while True:
    response = registry.Register(
        registration, metadata=[("authorization", f"Bearer {os.environ['INTERLOCK_TOKEN']}")]
    )
    time.sleep(response.heartbeat.ToTimedelta().total_seconds())

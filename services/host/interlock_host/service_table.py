"""The built-in services, and the gRPC services that each implements."""

from interlock.v1 import (
    delivery_pb2,
    file_mutation_pb2,
    guarded_action_pb2,
    observation_pb2,
    registry_pb2,
    workflow_pb2,
)
from interlock_common.service.context import REPLICATED_SERVICES

# In start order: a service's start-up dependencies precede it.
SERVICES = ("observation", "registry", "file-mutation", "executors", "guarded-action", "delivery")
PER_MACHINE = frozenset(SERVICES).difference(REPLICATED_SERVICES)

OWNERS = {
    delivery_pb2.DESCRIPTOR.services_by_name["DeliveryService"]: "delivery",
    file_mutation_pb2.DESCRIPTOR.services_by_name["FileMutationService"]: "file-mutation",
    guarded_action_pb2.DESCRIPTOR.services_by_name["GuardedActionService"]: "guarded-action",
    observation_pb2.DESCRIPTOR.services_by_name["ObservationService"]: "observation",
    registry_pb2.DESCRIPTOR.services_by_name["RegistryService"]: "registry",
    workflow_pb2.DESCRIPTOR.services_by_name["WorkflowService"]: "registry",
}

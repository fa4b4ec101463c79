"""The Python client. It imports torch only to convert a model."""

from pointproof.client.api import Client
from pointproof.client.jobs import AuditHandle, JobFailedError, JobHandle
from pointproof.client.transport import ServiceError

__all__ = ["AuditHandle", "Client", "JobFailedError", "JobHandle", "ServiceError"]

"""Find out how easily a 3D classifier is fooled."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pointproof.client import Client, JobFailedError, ServiceError
    from pointproof.errors import InputError, PointproofError
    from pointproof.library.attack import attack
    from pointproof.library.audit import audit
    from pointproof.library.callables import as_attack, as_defense
    from pointproof.library.certify import certify
    from pointproof.library.harden import harden
    from pointproof.library.models import load_model
    from pointproof.networks.drop_ins.install import install_drop_ins

__all__ = [
    "Client",
    "InputError",
    "JobFailedError",
    "PointproofError",
    "ServiceError",
    "as_attack",
    "as_defense",
    "attack",
    "audit",
    "certify",
    "harden",
    "install_drop_ins",
    "load_model",
]

# Imported on first use, so that the client and the command line start without torch.
_MODULES = {
    "Client": "client",
    "JobFailedError": "client",
    "ServiceError": "client",
    "InputError": "errors",
    "PointproofError": "errors",
    "as_attack": "library.callables",
    "as_defense": "library.callables",
    "attack": "library.attack",
    "audit": "library.audit",
    "certify": "library.certify",
    "harden": "library.harden",
    "install_drop_ins": "networks.drop_ins.install",
    "load_model": "library.models",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)

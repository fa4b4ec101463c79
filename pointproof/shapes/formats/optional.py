"""Libraries of the `formats` extra."""

from importlib import import_module
from types import ModuleType

from pointproof.errors import InputError


def import_optional(module_name: str, feature: str) -> ModuleType:
    try:
        return import_module(module_name)
    except ModuleNotFoundError:
        raise InputError(
            f"Reading {feature} needs the package {module_name}: `pip install 'pointproof[formats]'`."
        ) from None

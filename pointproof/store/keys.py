"""Owners and their API keys. Only a key's hash is stored."""

import hashlib
import secrets
from collections.abc import Sequence

from sqlalchemy import exists, select
from sqlalchemy.orm import Session

from pointproof.errors import NotFoundError
from pointproof.store.database import build_upsert
from pointproof.store.tables import KeyRow, OwnerRow, get_utc_now

LOCAL_OWNER = "local"
"""Owns what is posted without a key, or with the key in the settings. The first migration creates it."""


def create_key(session: Session, owner: str) -> str:
    """Create a key, and `owner` if it is new. The returned key cannot be retrieved later."""
    key_id = secrets.token_hex(4)
    key = f"pp_{key_id}_{secrets.token_urlsafe(32)}"
    session.execute(build_upsert(session, OwnerRow).values(name=owner).on_conflict_do_nothing())
    session.add(KeyRow(id=key_id, owner=owner, sha256=_hash_key(key)))
    return key


def list_keys(session: Session) -> Sequence[KeyRow]:
    return session.scalars(select(KeyRow).order_by(KeyRow.created_at)).all()


def revoke_key(session: Session, key_id: str) -> None:
    if (key := session.get(KeyRow, key_id)) is None:
        raise NotFoundError("there is no key with that id: `pointproof keys list` shows the ids")
    key.revoked_at = key.revoked_at or get_utc_now()


def find_owner(session: Session, key: str) -> str | None:
    return session.scalar(select(KeyRow.owner).filter_by(sha256=_hash_key(key), revoked_at=None))


def has_keys(session: Session) -> bool:
    """Revoked keys count, so that revoking the last one does not disable authentication."""
    return bool(session.scalar(select(exists().select_from(KeyRow))))


def _hash_key(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()

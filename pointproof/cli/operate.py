"""The operator's commands. They read `POINTPROOF_*` settings from the environment."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from pointproof.cli.terminal import print_table, stderr_console
from pointproof.errors import InputError

if TYPE_CHECKING:
    from pointproof.store.database import Database

keys = Typer(
    no_args_is_help=True, help="Create, list and revoke API keys, in the database that the settings name."
)


def serve(
    host: Annotated[str, Option(help="Any address but loopback needs API keys.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535)] = 8000,
) -> None:
    """Run the API, and with no broker set, its workers too."""
    from pointproof import service
    from pointproof.settings import Settings

    service.serve(Settings(), host, port)


def worker(
    check: Annotated[
        bool,
        Option("--check", help="Only check that a worker on this host has verified its device and replies."),
    ] = False,
) -> None:
    """Run a Celery worker. Start one for each GPU, or for each share of the CPU."""
    from pointproof.settings import Settings

    if not (broker_url := Settings().broker_url):
        raise InputError(
            "set POINTPROOF_DATABASE_URL and POINTPROOF_BROKER_URL; without them, `serve` needs no worker"
        )
    if check:
        from pointproof.store.broker import check_local_worker

        check_local_worker(broker_url)
    else:
        resolve_name("pointproof.workers.celery_worker:run_worker")()


@keys.command("create")
def create_key(
    owner: Annotated[str, Argument(help="A person or a team. `local` owns what was posted without a key.")],
) -> None:
    """Print a new key. Once any key exists, every request needs one."""
    from pointproof.store import keys as key_store

    with _open_database().write() as session:
        key = key_store.create_key(session, owner)
    stderr_console.print(f"A key for {owner}. It cannot be shown again:")
    print(key)


@keys.command("list")
def list_keys() -> None:
    """List the keys by id, which is the part after `pp_`."""
    from pointproof.store import keys as key_store

    with _open_database().read() as session:
        rows = [
            [key.id, key.owner, key.created_at.date(), key.revoked_at and key.revoked_at.date()]
            for key in key_store.list_keys(session)
        ]
    print_table(["Id", "Owner", "Created", "Revoked"], rows)


@keys.command("revoke")
def revoke_key(key_id: Annotated[str, Argument(metavar="ID")]) -> None:
    """Revoke a key immediately. Its owner's data is kept."""
    from pointproof.store import keys as key_store

    with _open_database().write() as session:
        key_store.revoke_key(session, key_id)


def quota(
    owner: Annotated[str | None, Argument(help="The owner whose quota to set.")] = None,
    size: Annotated[
        str | None, Argument(help="Such as `50GB`, or `default` for POINTPROOF_QUOTA_BYTES.")
    ] = None,
) -> None:
    """Show each owner's stored bytes and quota, or set one owner's quota."""
    from pydantic import ByteSize

    from pointproof.settings import Settings
    from pointproof.store import usage

    if owner is not None and size is None:
        raise InputError("give a size after the owner, such as `50GB` or `default`")
    database = _open_database()
    if owner is not None:
        quota_bytes = None if size == "default" else Settings(quota_bytes=size).quota_bytes
        with database.write() as session:
            usage.set_quota(session, owner, quota_bytes)
    with database.read() as session:
        rows = [
            [
                entry.owner,
                *(
                    None if byte_count is None else ByteSize(byte_count).human_readable(decimal=True)
                    for byte_count in (entry.stored_bytes, entry.quota_bytes)
                ),
            ]
            for entry in usage.list_usage(session, Settings().quota_bytes)
        ]
    print_table(["Owner", "Stored", "Quota"], rows)


def _open_database() -> Database:
    from pointproof.settings import Settings
    from pointproof.store.database import open_database

    return open_database(Settings())

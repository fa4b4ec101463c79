"""Notifying Celery workers. A message has no payload: a notified worker claims its task from the database."""

import logging
import socket

from celery import Celery
from kombu.exceptions import OperationalError

from pointproof.errors import PointproofError

NOTIFICATION_TASK_NAME = "pointproof.wake"
_MAX_NOTIFICATIONS = 64

_logger = logging.getLogger(__name__)


def create_celery_app(broker_url: str) -> Celery:
    app = Celery("pointproof", broker=broker_url)
    app.conf.update(
        task_default_queue="pointproof",
        task_ignore_result=True,
        task_publish_retry=False,
        broker_connection_max_retries=None,
        broker_transport_options={"socket_timeout": 2, "socket_connect_timeout": 2},
        # One spawned child: in a forked process, torch's thread pool deadlocks and CUDA cannot initialize.
        worker_concurrency=1,
        worker_pool_start_method="spawn",
        worker_proc_alive_timeout=60,
        worker_prefetch_multiplier=1,
        worker_disable_prefetch=True,
        worker_hijack_root_logger=False,
        worker_redirect_stdouts=False,
    )
    return app


def notify_workers(app: Celery, task_count: int) -> None:
    """Send one notification per task. A failure is only logged, since idle workers also poll the database."""
    try:
        with app.connection_for_write(transport_options={"max_retries": 0}) as connection:
            for _ in range(min(task_count, _MAX_NOTIFICATIONS)):
                app.send_task(NOTIFICATION_TASK_NAME, connection=connection)
    except OperationalError as error:
        _logger.warning("broker unreachable", extra={"cause": str(error)})


def check_local_worker(broker_url: str) -> None:
    """Raise PointproofError unless a worker on this host replies, which requires a verified device."""
    app = create_celery_app(broker_url)
    app.conf.broker_transport_options["max_retries"] = 0
    inspector = app.control.inspect(pattern=f"*@{socket.gethostname()}", limit=1, timeout=5)
    try:
        replies = inspector.ping()
    except OperationalError as error:
        raise PointproofError(f"the broker is unreachable: {error}") from None
    if not replies:
        raise PointproofError(
            "no worker on this host is ready: start one with `pointproof worker`, or see its log"
        )

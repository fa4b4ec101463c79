"""The application factory."""

from collections.abc import Callable
from functools import partial
from importlib.metadata import version

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline

from pointproof.settings import Settings
from pointproof.store.database import Database
from pointproof.store.usage import QuotaChecker

from .auth import STATIC_PREFIX, AuthenticationMiddleware
from .body_limits import BodyLimitMiddleware
from .dependencies import ServiceContext
from .error_responses import ERROR_RESPONSES, add_exception_handlers
from .long_polling import JobCompletionWatcher
from .routes import audits, cells, sequences, service, single_shape, uploads
from .web_page import add_web_page


def create_app(
    settings: Settings, database: Database, check_workers: Callable[[], None] = lambda: None
) -> FastAPI:
    app = FastAPIOffline(
        title="Pointproof",
        summary="Find out how easily a 3D classifier is fooled.",
        version=version("pointproof"),
        redoc_url=None,
        static_url=f"{STATIC_PREFIX}/docs",
        responses=ERROR_RESPONSES,
        swagger_ui_parameters={"validatorUrl": None, "defaultModelsExpandDepth": 0},
    )
    app.state.service = ServiceContext(
        settings,
        database,
        JobCompletionWatcher(database),
        QuotaChecker(settings.quota_bytes),
        _create_notifier(settings),
        check_workers,
    )
    for router in (
        sequences.router,  # before the routes of `adversarial.{format}`
        single_shape.attack_router,
        single_shape.prediction_router,
        audits.router,
        cells.router,
        uploads.dataset_router,
        uploads.model_router,
        service.router,
    ):
        app.include_router(router)
    add_web_page(app)
    app.add_middleware(BodyLimitMiddleware, limits=settings.limits)
    app.add_middleware(AuthenticationMiddleware, settings=settings, database=database)
    add_exception_handlers(app)
    return app


def _create_notifier(settings: Settings) -> Callable[[int], None]:
    if not settings.broker_url:
        return lambda task_count: None  # embedded workers poll the database
    from pointproof.store import broker

    return partial(broker.notify_workers, broker.create_celery_app(settings.broker_url))

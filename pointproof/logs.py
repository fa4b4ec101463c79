"""Logs as JSON lines on standard error."""

import logging

from pythonjsonlogger.json import JsonFormatter


def configure_logs(level: str) -> None:
    handler = logging.StreamHandler()
    handler.addFilter(_structure_uvicorn_record)
    handler.setFormatter(
        JsonFormatter(["levelname", "name", "message"], timestamp=True, json_ensure_ascii=False)
    )
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    for name in "pointproof", "uvicorn":
        logging.getLogger(name).setLevel(level.upper())


def _structure_uvicorn_record(record: logging.LogRecord) -> bool:
    vars(record).pop("color_message", None)
    if record.name == "uvicorn.access" and isinstance(record.args, tuple):
        client, method, target, _, status = record.args
        # Omit the query string, which may contain a misplaced API key.
        vars(record).update(client=client, method=method, path=str(target).partition("?")[0], status=status)
        record.msg, record.args = "request", ()
    return True

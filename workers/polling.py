"""A worker process that polls the database. It reads its settings from stdin, and exits at EOF."""

import gc
import os
import sys
import threading
import time

_ACTIVE_POLL_SECONDS, _IDLE_POLL_SECONDS, _IDLE_AFTER_SECONDS = 0.02, 0.05, 60
# A prediction process shares its cores with a running task, and each of its polls runs the scheduler's query.
_PREDICTION_POLL_SECONDS, _PREDICTION_IDLE_TIMEOUT_SECONDS = 0.25, 300


def main() -> None:
    # Reserve the pipe for the startup report: anything that a library prints goes to stderr.
    report_pipe = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    # These imports allocate millions of permanent objects, which the collector would rescan repeatedly.
    gc.disable()
    from pointproof.settings import Settings

    from .runner import start_runner

    gc.freeze()
    gc.enable()

    if not (settings_json := sys.stdin.readline()):
        return
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    predictions_only = "--predictions-only" in sys.argv
    with report_pipe:
        runner = start_runner(
            Settings.model_validate_json(settings_json), sys.argv[1], report_pipe, predictions_only
        )
    last_task_time = time.monotonic()
    while runner:
        if runner.run_next_task():
            last_task_time = time.monotonic()
            continue
        idle_seconds = time.monotonic() - last_task_time
        if predictions_only and idle_seconds > _PREDICTION_IDLE_TIMEOUT_SECONDS:
            os._exit(0)  # a normal exit would wait for the thread that holds stdin's lock
        poll_seconds = _IDLE_POLL_SECONDS if idle_seconds > _IDLE_AFTER_SECONDS else _ACTIVE_POLL_SECONDS
        time.sleep(_PREDICTION_POLL_SECONDS if predictions_only else poll_seconds)


def _exit_with_parent() -> None:
    sys.stdin.read()
    os._exit(0)


if __name__ == "__main__":
    main()

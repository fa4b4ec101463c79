"""Run the audits behind docs/results.md, or write their results into that page.

    python -m benchmarks.papers run --modelnet ModelNet40.zip --faces faces
    python -m benchmarks.papers write

`run` skips each audit whose result is in --output, so running it again resumes.
"""

import argparse
import multiprocessing
import traceback
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

from benchmarks.papers.audits import SPECS, RunOptions, read_results, run_audit
from benchmarks.papers.page import PAGE_PATH, write_page


def run_audits(arguments: argparse.Namespace) -> None:
    datasets = {name: path for name in ("modelnet", "faces") if (path := getattr(arguments, name))}
    options = RunOptions(datasets, arguments.output, arguments.limit, arguments.max_steps)
    names = [name for name in arguments.names or SPECS if not options.get_result_path(name).exists()]
    for name in names:
        if name not in SPECS:
            raise SystemExit(f"There is no audit called {name!r}. There are: {', '.join(SPECS)}.")
        if SPECS[name]["dataset"] not in datasets:
            raise SystemExit(f"The audit {name!r} needs --{SPECS[name]['dataset']}.")
    arguments.output.mkdir(parents=True, exist_ok=True)
    failed_names = []
    # CUDA does not survive a fork.
    with ProcessPoolExecutor(arguments.processes, multiprocessing.get_context("spawn")) as executor:
        futures = {executor.submit(run_audit, name, options): name for name in names}
        for future in as_completed(futures):
            if error := future.exception():
                traceback.print_exception(error)
                failed_names.append(futures[future])
    if failed_names:
        raise SystemExit(f"These audits failed: {', '.join(failed_names)}.")


def write_results(arguments: argparse.Namespace) -> None:
    results = read_results(arguments.output)
    unchanged_blocks = write_page(arguments.page, results)
    print(f"Audits without a result: {', '.join(name for name in SPECS if name not in results) or 'none'}")
    print(f"Tables left unchanged: {', '.join(unchanged_blocks) or 'none'}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(required=True)
    run, write = commands.add_parser("run"), commands.add_parser("write")
    for command, handler in (run, run_audits), (write, write_results):
        command.add_argument(
            "--output", type=Path, default=Path("runs/papers"), help="the results' directory"
        )
        command.set_defaults(handler=handler)
    run.add_argument("names", nargs="*", help=f"of {', '.join(SPECS)}; by default all")
    run.add_argument("--modelnet", type=Path, help="ModelNet40 in any form that an audit takes")
    run.add_argument("--faces", type=Path, help="what examples/faces.py wrote")
    run.add_argument("--limit", type=int, help="shapes in each audit; by default, its own `limit`")
    run.add_argument("--max-steps", type=int, help="for a smoke test: a limit on each attack's steps")
    run.add_argument("--processes", type=int, default=1, help="audits that run at once")
    write.add_argument("--page", type=Path, default=PAGE_PATH)
    arguments = parser.parse_args()
    arguments.handler(arguments)


if __name__ == "__main__":
    main()

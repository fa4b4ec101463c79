"""Run the CUDA tests, then the benchmarks with each back end, and write the tables and a profile to one file.

make gpu BENCHMARK_FLAGS="--data modelnet40_test.npz --peers ~/checkouts"
"""

import io
import subprocess
import sys
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path

import torch

import pointproof
from benchmarks.speed.harness import Setup
from benchmarks.speed.sections import build_parser, parse_setup, print_hardware, print_section
from pointproof.ops import use_backend

_REPORT_PATH = Path("gpu-report.md")
_TEST_PROCESS_COUNT = 8


class _Tee(io.StringIO):
    def write(self, text: str) -> int:
        sys.__stdout__.write(text)
        return super().write(text)


def run_tests() -> int:
    options = ["-q", "-m", "cuda", "--numprocesses", str(_TEST_PROCESS_COUNT), "tests/ops", "tests/devices"]
    result = subprocess.run([sys.executable, "-m", "pytest", *options], capture_output=True, text=True)
    print(f"\n## Tests\n\n```\n{result.stdout[-6000:]}```")
    return result.returncode


def print_profile(setup: Setup, network: str) -> None:
    model = pointproof.load_model(f"{network}-modelnet40", device=setup.device)
    clouds = setup.sample_clouds(setup.shapes, 1024)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        pointproof.attack(model, clouds, None, "aof")
    table = profile.key_averages().table("self_device_time_total", row_limit=12, max_name_column_width=60)
    print(f"\n## Profile of AOF on {network}\n\n```\n{table}```")


def main() -> int:
    parser = build_parser(__doc__)
    parser.set_defaults(device="cuda", shapes=64)
    section_names, setup = parse_setup(parser)
    section_names = section_names or ["aof", "eps-mesh", "parts"]
    report = _Tee()
    try:
        with redirect_stdout(report):
            print_hardware(setup)
            exit_code = run_tests()
            # The peers do not depend on the back end, so they are timed once.
            backends = (
                ("Triton", use_backend("auto"), setup),
                ("torch", use_backend("torch"), replace(setup, peers=None)),
            )
            for title, backend, backend_setup in backends:
                print(f"\n## The {title} back end")
                with backend:
                    for name in section_names:
                        print_section(name, backend_setup)
            for network in setup.select_networks("pointnet", "dgcnn"):
                print_profile(setup, network)
    finally:
        _REPORT_PATH.write_text(report.getvalue(), "utf-8")
    return exit_code


if __name__ == "__main__":
    sys.exit(main())

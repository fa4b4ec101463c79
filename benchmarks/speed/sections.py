"""The benchmark's sections and options."""

import argparse
import os
import pkgutil
from pathlib import Path

import torch

from benchmarks.speed.harness import Setup
from benchmarks.tables import print_table

SECTIONS = {
    "networks": "networks:compare_with_peers",
    "sizes": "networks:compare_sizes",
    "own": "networks:compare_imported_models",
    "own-pgd": "own_models:compare_own_models",
    "aof": "authors:compare_aof_speed",
    "aof-strength": "authors:compare_aof_strength",
    "eps-mesh": "authors:compare_eps_mesh_speed",
    "auto": "strength:compare_auto",
    "defenses": "strength:compare_through_defenses",
    "mesh-deform": "meshes:measure_mesh_deform",
    "mesh-options": "meshes:measure_mesh_options",
    "mesh-attack": "meshes:compare_mesh_attack",
    "triangle": "meshes:measure_triangle_budget",
    "surface": "meshes:measure_surface_budget",
    "pgd": "attacks:compare_with_foolbox",
    "parts": "attacks:time_parts",
    "interfaces": "service:compare_interfaces",
    "workers": "service:compare_worker_counts",
}


def build_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sections", nargs="*", help=f"of {', '.join(SECTIONS)}; by default all")
    parser.add_argument("--data", type=Path, help="labeled shapes of ModelNet's classes; by default a chair")
    parser.add_argument("--checkpoint", type=Path, help="a public classifier of ModelNet40, to import")
    parser.add_argument("--peers", type=Path, help="checkouts of the peers' code: see benchmarks/peers.py")
    parser.add_argument(
        "--face", type=Path, help="a face mesh of 12,000 or more triangles; by default a chair"
    )
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--steps", type=int, default=200, help="of each PGD attack")
    parser.add_argument("--shapes", type=int, default=8, help="for each whole attack")
    parser.add_argument("--networks", nargs="+", default=(), help="by default all")
    parser.add_argument("--defenses", nargs="+", default=(), help="by default all")
    parser.add_argument("--seconds", type=float, default=240, help="the time limit of each case")
    parser.add_argument("--gigabytes", type=float, default=6, help="the memory limit of each case")
    return parser


def parse_setup(parser: argparse.ArgumentParser) -> tuple[list[str], Setup]:
    options = vars(parser.parse_args())
    return options.pop("sections"), Setup(**options)


def print_hardware(setup: Setup) -> None:
    name = torch.cuda.get_device_name() if setup.device != "cpu" else torch.cpu.get_capabilities()["cpu_name"]
    print(f"{name}, {setup.threads} threads, torch {torch.__version__}")


def print_section(name: str, setup: Setup) -> None:
    section = pkgutil.resolve_name(f"benchmarks.speed.{SECTIONS[name]}")
    print_table(section.__doc__, section(setup))

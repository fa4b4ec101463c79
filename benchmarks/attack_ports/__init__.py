"""The attacks of docs/attack-ports.md against their authors' code: `python -m benchmarks.attack_ports`."""

"""Time Pointproof against its peers, and print Markdown tables.

python -m benchmarks.speed --data ModelNet10.zip --peers ~/checkouts
python -m benchmarks.speed networks aof --threads 1
"""

from benchmarks.speed.sections import SECTIONS, build_parser, parse_setup, print_hardware, print_section


def main() -> None:
    section_names, setup = parse_setup(build_parser(__doc__))
    print_hardware(setup)
    for name in section_names or SECTIONS:
        print_section(name, setup)


if __name__ == "__main__":
    main()

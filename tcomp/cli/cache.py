"""`tcomp cache`."""

import argparse

from tcomp.cli.printing import print_table
from tcomp.ir.units import format_bytes

SUMMARY = "show or clear the cache of plans and compiled kernels"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "TCOMP_CACHE_DIR=FOLDER moves the cache, and TCOMP_NO_CACHE=1 turns it off."
    parser.add_argument("--clear", action="store_true", help="delete every cached plan and kernel")


def run(arguments: argparse.Namespace) -> None:
    from tcomp.runtime import cache

    if arguments.clear:
        cache.clear()
    sizes = cache.entries().values()
    print_table(
        [
            ("folder", cache.folder()),
            ("state", "on" if cache.is_on() else "off (TCOMP_NO_CACHE is set)"),
            *((f"{kind}s", len(cache.entries(kind))) for kind in cache.KINDS),
            ("size", f"{format_bytes(sum(sizes))} of at most {format_bytes(cache.LIMIT)}"),
        ]
    )

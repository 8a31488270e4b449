"""Markdown tables, printed a row at a time since a row can take minutes."""


def print_header(*names: str) -> None:
    """The first column holds names, and the others numbers."""
    print(f"\n| {' | '.join(names)} |\n|---|{'--:|' * (len(names) - 1)}", flush=True)


def print_row(*cells: str | float | None) -> None:
    print(f"| {' | '.join(map(_spelled, cells))} |", flush=True)


def _spelled(cell: str | float | None) -> str:
    if cell is None or isinstance(cell, str):
        return cell or ""
    return f"{cell:,.0f}" if cell >= 99.5 else f"{cell:.1f}" if cell >= 9.95 else f"{cell:.2f}"

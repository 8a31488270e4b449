"""The progress bar of a decomposition, on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bar(iterations: int, shown: bool) -> Iterator[Callable[[float], None]]:
    """Yields a function to call with the fit after each iteration."""
    if not shown:
        yield lambda fit: None
        return
    from tqdm import tqdm  # slow to import

    with tqdm(total=iterations, desc="ALS", unit="it", leave=False) as bar:

        def report(fit: float) -> None:
            bar.set_postfix_str(f"fit {fit:.6f}", refresh=False)
            bar.update()

        yield report

"""Decompose a year of New York's flights, and name what each leading component is about."""

import time
from pathlib import Path

import numpy as np

import tcomp

flights = tcomp.read(Path(__file__).parent / "data" / "flights.tns.gz")
days, hours, origins, carriers, destinations = flights.labels
print(f"{flights.values.sum():,.0f} flights by day, hour, origin, carrier and destination: {flights}")

started = time.perf_counter()
model = tcomp.cp_als(flights, rank=32, nonneg=True, seed=0, progress=True)
seconds = time.perf_counter() - started
pace = np.median(np.diff([iteration.time for iteration in model.history]))
print(f"Rank {model.rank} reached fit {model.fit:.4f} in {model.iterations} iterations of {1000 * pace:.1f} ms each.")
print(f"With planning, code generation and packing, that took {seconds:.2f} s.\n")


def strongest(labels, column, count):
    """The labels of a column's largest entries, less those far below the largest."""
    top = np.argsort(-column)[:count]
    return " ".join(labels[top[column[top] > column.max() / 2]])


print(f"{'weight':>6}  {'from':5} {'by':6} {'at':18} {'to':12} busiest month")
months = days.astype("datetime64[M]")
for component in range(8):
    day, hour, origin, carrier, destination = (factor[:, component] for factor in model.factors)
    busiest = max(np.unique(months), key=lambda month, day=day: day[months == month].mean())
    print(
        f"{model.weights[component]:6.1f}  {strongest(origins, origin, 1):5} {strongest(carriers, carrier, 2):6}"
        f" {strongest(hours, hour, 3):18} {strongest(destinations, destination, 3):12} {busiest.item():%B}"
    )

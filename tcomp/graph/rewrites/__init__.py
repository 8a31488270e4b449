"""The simplifier's rules. Each changes how a value is computed, and the planner chooses among them by cost.

No rule changes a result's type or which of its entries are present, and none changes the type of an operation, other
than from single to double precision. A rule returns None where it would.
"""

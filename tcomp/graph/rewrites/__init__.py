"""The simplifier's rules. Each changes how a value is computed, and the planner chooses among them by cost.

No rule changes a result's type, which of its entries are present, or the type in which any operation is done. A rule
returns None where it would.
"""

"""The middle end: the contraction graph, the search for a plan, and the loop nest of each kernel."""

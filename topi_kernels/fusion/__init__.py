"""A region of a graph, and the loop nest that computes it."""

"""Turns a group of kernels, and the stock operators fused with them, into one loop nest for a target."""

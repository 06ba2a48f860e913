"""Draws along an axis, which make launches of their own."""

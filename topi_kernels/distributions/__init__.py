"""Elementwise distributions: their mathematics, and nothing of loops or targets."""

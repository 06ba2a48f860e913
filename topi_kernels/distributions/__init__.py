"""Distributions: each is a function from an element's raw values, and its parameters, to the element."""

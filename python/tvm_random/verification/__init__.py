"""Runs files of test vectors through compiled modules. docs/targets.md gives their schema."""

"""Other frameworks' streams, as sources and distributions. docs/compat.md says how exact each is."""

"""How work is shared out, in terms that suit every target: workers, spans and thread groups."""

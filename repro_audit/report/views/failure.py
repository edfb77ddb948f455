"""An error, on one line of a table."""


def gist(error: str) -> str:
    """A first line that ends in a colon introduces a traceback or a log, whose last line has the reason."""
    first, *rest = error.strip().splitlines() or [""]
    return f"{first} {rest[-1].strip()[:200]}" if rest and first.endswith(":") else first

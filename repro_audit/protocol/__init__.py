"""The records that repro-audit and its workers exchange. Both import them, so they need only the standard library."""

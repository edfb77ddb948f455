"""Turns settings into what a user pastes into production. Nothing that is printed needs repro-audit."""

"""A program's results when it declares none: what it prints and what it writes. All of this runs in the parent."""

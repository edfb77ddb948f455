"""The records of the suite, a file for each group of families."""

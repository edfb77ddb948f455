"""Shadows for NumPy, for the libraries that are built on it, and for the Python floats that come out of them.

NumPy has no place where all its ops pass. So `rewrite.py` changes the user's own modules as they are compiled, to
send each operator, subscript, attribute and call through `hooks.py`. A library call is one op: it runs as the program
asked, and then again on the shadows of its operands.
"""

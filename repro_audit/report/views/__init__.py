"""One module per kind of result, each with `document(result, everything)` and `data(result)`."""

"""The built-in op suite: ops as records, their inputs, and the loop that runs them."""

"""JAX, and the libraries on it, such as Flax and Optax."""

"""Float64 shadows of JAX's arrays."""

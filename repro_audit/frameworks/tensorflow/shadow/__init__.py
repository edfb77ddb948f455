"""Shadows for TensorFlow. Each eager op runs twice, and a tf.function is first run op by op on copies of its state."""

"""How far an op is from the exact result. The op runs in a worker, and the reference in this process."""

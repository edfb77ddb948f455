"""Exact arithmetic in torch. `enable` turns it on, `mode` routes each op, and the other files hold the formulas.

All of it is written in ordinary torch ops, and no result depends on the device.
"""

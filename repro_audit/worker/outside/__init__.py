"""Logs what a workload reads from outside its code, and replays those reads."""

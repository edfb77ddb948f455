"""Records each op of a workload, and replays a run against another one."""

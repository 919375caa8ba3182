"""Queue, placement, gangs and preemption. Events go in, decisions come out; no I/O, no clock."""

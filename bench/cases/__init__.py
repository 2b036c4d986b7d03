"""One module a topic. Each has `cases(setting)`, which yields `bench.timing.Case` objects."""

"""Pictures of results, drawn from host arrays."""

"""How both of the filter's CPU kernels cut up their work."""

from gpushift.backend.jit import inline

LANES = 16  # Columns of a window that are taken at once, as a strip.
RUN = 256  # Pixels that take a step in turn, so that one's division overlaps the next one's window.
_STRIP_COST = 4  # Adding up a strip's lanes takes as long as this many rows.


@inline
def span(place, reach, origin, length):  # type: ignore[no-untyped-def]
    radius = reach[1] if (place + origin) & 1 else reach[0]
    return max(place - radius, 0), min(place + radius + 1, length)


@inline
def spare_columns(wide, tall, transposed):  # type: ignore[no-untyped-def]
    """A few columns left over would waste most lanes. This many are run along in the transposed copy."""
    spare = wide & LANES - 1
    return spare * ((transposed > 0) & ((spare + _STRIP_COST) * ((tall - 1) // LANES + 1) < tall))

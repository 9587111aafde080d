"""The methods that come with the bench. Each is written in its public protocol."""

from gtdella_jax.uses.bench.methods import continual, linear, neural, ours, streaming
from gtdella_jax.uses.bench.protocol import Method

METHODS: dict[str, Method] = {
    **streaming.METHODS,
    **linear.METHODS,
    **neural.METHODS,
    **continual.METHODS,
    **ours.METHODS,
}

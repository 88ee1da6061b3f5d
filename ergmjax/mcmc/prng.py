"""Counter-based random numbers that XLA can fuse into a block of updates, with no state to load or store.

Each chain has a 128-bit key. Threefry-4x32-13 (Salmon, Moraes, Dror and Shaw 2011) maps that key and a counter to four
32-bit words. A block that needs more uses them as the seed of xoshiro128++ (Blackman and Vigna 2021).
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import UInt32

type ChainKeys = UInt32[Array, "4 chain_count"]

_ROUND_COUNT = 13
_ROTATIONS = ((10, 26), (11, 21), (13, 27), (23, 5), (6, 20), (17, 11), (25, 10), (18, 20))
_KEY_SCHEDULE_PARITY = np.uint32(0x1BD11BDA)
# The lowest bit of a float32's exponent.
_EXPONENT_UNIT = 2**23
# 2 atanh(z) / z for |z| < 0.21, as a polynomial in z², from the highest power down.
_ATANH_COEFFICIENTS = (0.30598287, 0.39944304, 0.66667126, 2.0)
_bitcast = lax.bitcast_convert_type


def make_chain_keys(key: Array, chain_count: int) -> ChainKeys:
    """Returns a key for each chain, which depends only on the JAX key `key` and the chain's index."""
    chain_keys = jnp.broadcast_to(jax.random.bits(key, (4, 1), jnp.uint32), (4, chain_count))
    return chain_keys.at[3].set(jnp.arange(chain_count, dtype=jnp.uint32))


def generate_words(chain_keys: ChainKeys, counter: Sequence[Any], min_count: int) -> Iterator[Array]:
    """Yields at least `min_count` random words per chain. `counter` has up to four integers, and must not be reused."""
    padded_counter = [jnp.asarray(part).astype(jnp.uint32) for part in (*counter, 0, 0, 0)][:4]
    seed = apply_threefry(list(chain_keys), padded_counter)
    return iter(seed) if min_count <= len(seed) else iterate_xoshiro(seed)


def compute_logistic_variate(word: Array) -> Array:
    """Returns logit(u) for u = (word + 1/2) / 2^32. Both tails use all 32 bits, and the magnitude is below 22.9.

    A division and a library's logarithm would take twice as long, which is about half of a simple update.
    """
    signed = _bitcast(word, jnp.int32)
    # These are min(u, 1 - u) and max(u, 1 - u), times 2^32.
    smaller = (signed ^ signed >> 31).astype(jnp.float32) + 0.5
    larger = 2.0**32 - smaller
    # A power of two brings the ratio near 1, where log(a / b) = 2 atanh((a - b) / (a + b)) needs few terms.
    shift = (_bitcast(larger, jnp.int32) - _bitcast(smaller, jnp.int32) + _EXPONENT_UNIT // 2) & -_EXPONENT_UNIT
    scaled = _bitcast(_bitcast(smaller, jnp.int32) + shift, jnp.float32)
    z = (larger - scaled) / (larger + scaled)
    a, b, c, d = _ATANH_COEFFICIENTS
    log_scale = shift.astype(jnp.float32) * (math.log(2) / _EXPONENT_UNIT)
    magnitude = log_scale + z * (((a * z**2 + b) * z**2 + c) * z**2 + d)
    return _bitcast(_bitcast(magnitude, jnp.int32) ^ ~signed & np.int32(-(2**31)), jnp.float32)


def compute_logistic_lower_bound(word: Array) -> Array:
    """Returns a lower bound on `compute_logistic_variate(word)` that is tight in the lower tail.

    It is cheap because a float's bit pattern, read as an integer, is nearly linear in the float's logarithm.
    """
    float_bits = _bitcast((word >> np.uint32(1)).astype(jnp.int32).astype(jnp.float32), jnp.int32)
    return float_bits.astype(jnp.float32) * (math.log(2) / _EXPONENT_UNIT) - (math.log(2) * (127 + 31) + 0.01)


def compute_log_uniform(word: Array) -> Array:
    """Returns log(u) for u = (word + 1/2) / 2^32."""
    return jnp.log((word.astype(jnp.float32) + 0.5) / 2.0**32)


def apply_threefry(key: Sequence[Array], counter: Sequence[Array]) -> list[Array]:
    """Returns the four output words of Threefry-4x32-13. `key` and `counter` have four words each."""
    key_schedule = [*key, _KEY_SCHEDULE_PARITY ^ key[0] ^ key[1] ^ key[2] ^ key[3]]
    x = [part + word for part, word in zip(counter, key, strict=True)]
    for round_index in range(_ROUND_COUNT):
        pairs = ((0, 3), (2, 1)) if round_index % 2 else ((0, 1), (2, 3))
        for (a, b), rotation in zip(pairs, _ROTATIONS[round_index % 8], strict=True):
            x[a] = x[a] + x[b]
            x[b] = _rotate_left(x[b], rotation) ^ x[a]
        if round_index % 4 == 3:
            injection_count = round_index // 4 + 1
            x = [word + key_schedule[(injection_count + index) % 5] for index, word in enumerate(x)]
            x[3] = x[3] + np.uint32(injection_count)
    return x


def iterate_xoshiro(seed: Sequence[Array]) -> Iterator[Array]:
    """Yields the infinite output sequence of xoshiro128++, from the four state words in `seed`."""
    a, b, c, d = seed
    while True:
        yield _rotate_left(a + d, 7) + a
        a, b, c, d = a ^ b ^ d, a ^ b ^ c, a ^ c ^ (b << np.uint32(9)), _rotate_left(b ^ d, 11)


def _rotate_left(word: Array, bit_count: int) -> Array:
    return (word << np.uint32(bit_count)) | (word >> np.uint32(32 - bit_count))

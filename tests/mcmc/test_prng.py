from itertools import islice

import jax.numpy as jnp
import numpy as np
import pytest

from ergmjax.mcmc import prng


def parse_hex_words(string):
    return [jnp.uint32(int(word, 16)) for word in string.split()]


@pytest.mark.parametrize(
    ("counter", "key", "expected"),
    [
        ("0 0 0 0", "0 0 0 0", "531c7e4f 39491ee5 2c855a92 3d6abf9a"),
        ("ffffffff " * 4, "ffffffff " * 4, "c4189358 1c9cc83a d5881c67 6a0a89e0"),
        (
            "243f6a88 85a308d3 13198a2e 03707344",
            "a4093822 299f31d0 082efa98 ec4e6c89",
            "4aa71d8f 734738c2 431fc6a8 ae6debf1",
        ),
    ],
)
def test_threefry_matches_the_random123_test_vectors(counter, key, expected):
    assert prng.apply_threefry(parse_hex_words(key), parse_hex_words(counter)) == parse_hex_words(expected)


def test_xoshiro_matches_the_test_vector():
    outputs = [int(word) for word in islice(prng.iterate_xoshiro(parse_hex_words("1 2 3 4")), 5)]
    assert outputs == [641, 1573767, 3222811527, 3517856514, 836907274]


def test_logistic_variate_has_finite_symmetric_tails():
    low, high = np.asarray(prng.compute_logistic_variate(jnp.array([0, 2**32 - 1], jnp.uint32)))
    assert low == pytest.approx(-33 * np.log(2))
    assert high == pytest.approx(-low)


def test_logistic_variate_equals_the_logit_to_single_precision():
    boundary_words = np.concatenate([2**power + np.arange(-40, 40) for power in range(6, 32)])
    words = np.r_[
        np.arange(100), boundary_words, 2**32 - 1 - boundary_words, np.random.default_rng(0).integers(2**32, size=10**6)
    ]
    expected = np.log((words + 0.5) / (2**32 - words - 0.5))
    np.testing.assert_allclose(
        prng.compute_logistic_variate(jnp.asarray(words.astype(np.uint32))), expected, 3e-7, 3e-7
    )

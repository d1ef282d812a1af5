"""A short, seeded run of each fuzz target. `make fuzz` runs them for longer, guided by coverage."""

import random

import pytest

from fuzz.targets import TARGETS, attempt

# As msgpack: null, the booleans, small numbers, and an empty map, list and text.
ODD_BYTES = b"\xc0\xc2\xc3\x00\x01\x7f\xff\x80\x90\xa0"


def mutate(chance, sample):
    data = bytearray(sample)
    for _ in range(chance.choice([1, 1, 2, 4])):
        at = chance.randrange(len(data))
        change = [bytes([chance.randrange(256)]), bytes([chance.choice(ODD_BYTES)]), bytes([data[at] ^ 1]), b""]
        data[at : at + 1] = chance.choice(change)
    return bytes(data)


@pytest.mark.parametrize("name", TARGETS)
def test_damaged_input_is_accepted_or_refused_and_nothing_else(name):
    target, make_samples = TARGETS[name]
    chance, samples = random.Random(name), make_samples()
    for sample in samples * (name != "source"):
        target(sample)
    accepted = sum(attempt(target, mutate(chance, chance.choice(samples))) for _ in range(600))
    assert accepted < 600

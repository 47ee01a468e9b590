"""Seeded choices for the tests that make random cases."""


def picker(rng):
    """A function that gives one of its arguments, or a tuple of `times` of them."""

    def pick(*choices, times=None):
        drawn = [choices[i] for i in rng.integers(len(choices), size=times or 1)]
        return tuple(drawn) if times else drawn[0]

    return pick

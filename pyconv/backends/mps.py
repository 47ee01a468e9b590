"""Apple's GPUs, which programs ask after before they fall back to the CPU. pyconv has no kernels for them."""


def is_available() -> bool:
    """Always False."""
    return False


is_built = is_available

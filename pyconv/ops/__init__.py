"""Each operation once: its argument checks, shape rule, gradient and kernels."""

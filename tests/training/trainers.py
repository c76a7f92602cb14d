"""Trainers that take less time to run a few steps."""

from tests.helpers import ON_TENSORFLOW, create_trainer


def create_eager_trainer(*args, **options):
    """On TensorFlow, skip the trace, which takes as long as several eager steps."""
    return create_trainer(*args, run_eagerly=ON_TENSORFLOW, **options)

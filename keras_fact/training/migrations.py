"""Loading of trainer weights in format version 1, which releases up to 0.5.1 wrote.

Keras stores a weight under the class and attribute names on the path to it. After renaming or
moving an owner of state, add its old path here, and a file to `tests/released`.
"""

from typing import Any

from keras_fact.backend.keras_internals import redirect_saved_paths

# The end of a current path, and its version 1 path within the trainer. There, the trainer owned
# these layers, in lists in the order of its objectives.
_MOVED = {
    "/pseudo_labeler/balancer": "balancers/label_balancer",
    "/pseudo_labeler/memory": "layers/neighbour_memory",
}
# The same for attributes that were renamed in place.
_RENAMED = {"/discriminator_hidden": "/hidden", "/discriminator_output": "/verdict"}


def migrate_weights(store: Any) -> None:
    """Make the rest of this load read from version 1 paths where the current ones are absent."""
    counts = dict.fromkeys(_MOVED, 0)

    def find_old_path(path: str) -> str:
        for ending, old_ending in _RENAMED.items():
            if path.endswith(ending):
                return path.removesuffix(ending) + old_ending
        for ending, old_path in _MOVED.items():
            if path.endswith(ending):
                index, counts[ending] = counts[ending], counts[ending] + 1
                trainer_path = path[: path.rindex("layers/")]
                return trainer_path + old_path + (f"_{index}" if index else "")
        return path

    redirect_saved_paths(store, find_old_path)


def migrate_guard_variables(store: Any) -> dict[str, Any]:
    """Add the guard's fifth variable to version 1's four. It starts as the target's prior."""
    variables = {key: store[key] for key in store.keys()}  # noqa: SIM118
    return variables | ({"4": variables["1"][1]} if len(variables) == 4 else {})

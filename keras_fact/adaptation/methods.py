"""From the `methods` argument to named lists of objectives."""

from collections.abc import Mapping, Sequence

from keras_fact import objectives
from keras_fact.adaptation.candidate import ALL_STATISTICS, EARLY_STATISTICS, SOURCE_ONLY, UNCHANGED
from keras_fact.objectives import Objective

Method = str | Objective | Sequence[Objective]
Methods = Sequence[Method] | Mapping[str, Method]

METHODS = {
    name.casefold(): getattr(objectives, name)
    for name in objectives.__all__
    if name not in ("Objective", "View")
}


def parse_method(name: str) -> list[Objective]:
    """Return new objectives for a name such as `"MEC"` or `"FACT+MEC"`."""
    parts = [part.strip().casefold() for part in name.split("+")]
    if not set(parts) <= set(METHODS):
        known = ", ".join(cls.__name__ for cls in METHODS.values())
        raise ValueError(f"There is no method {name!r}. Use {known}, or several joined by `+`.")
    return [METHODS[part]() for part in parts]


def name_methods(methods: Methods) -> tuple[dict[str, list[Objective]], list[Objective]]:
    """Return each method's objectives by name, and the objectives that were created from names."""
    created: list[Objective] = []

    def to_objectives(method: Method) -> list[Objective]:
        if isinstance(method, str):
            created.extend(parsed := parse_method(method))
            return parsed
        return [method] if isinstance(method, Objective) else list(method)

    if isinstance(methods, Mapping):
        pairs = [(name, to_objectives(method)) for name, method in methods.items()]
    else:
        lists = map(to_objectives, [methods] if isinstance(methods, str | Objective) else methods)
        pairs = [("+".join(type(x).__name__ for x in method), method) for method in lists]
    names = [UNCHANGED, SOURCE_ONLY, EARLY_STATISTICS, ALL_STATISTICS, *(x for x, _ in pairs)]
    if len(set(names)) < len(names):
        raise ValueError(f"Methods need different names, so pass a dict. Received: {names}")
    return dict(pairs), created

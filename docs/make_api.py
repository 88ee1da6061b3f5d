"""Writes api.md from the docstrings: python docs/make_api.py"""

import inspect
import re
from functools import cached_property
from pathlib import Path

import ergmjax as ej
from ergmjax.inference.goodness_of_fit import Gof

HEADER = """# API reference

<!-- Written by make_api.py from the docstrings. -->

Every name except `Gof` is exported by `ergmjax`. An invalid argument raises a `ValueError`. For terms, see
[Terms](terms.md) and [Your own terms](own-terms.md).
"""
SECTIONS = {
    "Models and networks": "Model Norm Control Network read_network example_network check_term",
    "Data sets": " ".join(f"datasets.{name}" for name in ej.datasets.__all__),
    "Simulation": "simulate sample_statistics Trace density centralization",
    "Sweeps": "sweep transition_line hysteresis distribution typical_graphs UnresolvedWarning save load",
    "Plots": " ".join(f"plot.{name}" for name in ej.plot.__all__),
    "Fitting": "fit Fit Gof FitError CollinearityError InfiniteEstimateError DegeneracyError ConvergenceError",
    "Gradients": "log_pseudolikelihood mple expectation contrastive_loss",
    "The choice process": "choice_process Change Trajectory PerAgent Utility check_potential Game",
}
INTERNAL_MEMBERS = {
    "Fit.from_estimate",
    "Fit.from_dataset",
    "Model.validate_graphs",
    "Norm.fingerprint",
    "Control.lengths",
    "Control.to_undirected",
}
# Functions return these types, so their constructors are not documented.
RESULT_TYPES = {
    "Control": ej.Control,
    "Fit": ej.Fit,
    "Gof": Gof,
    "Trajectory": ej.Trajectory,
    "Game": ej.Game,
    "Trace": ej.Trace,
}


def format_signature(name, target):
    if name in RESULT_TYPES or not callable(target) or (inspect.isclass(target) and issubclass(target, Exception)):
        return name
    parameters = inspect.signature(target).parameters.values()
    unannotated = [
        parameter.replace(annotation=parameter.empty)
        for parameter in parameters
        if parameter.name not in ("self", "cls")
    ]
    return f"{name}{inspect.Signature(unannotated)}".replace("'", '"')


def format_docstring(target):
    """Returns the docstring of `target` as Markdown, without its examples."""
    text = re.sub(r"(?s)\n*>>>.*", "", inspect.cleandoc(target.__doc__ or ""))
    text = re.sub(r"(?m)^(Args|Attributes):\n", "", text)
    text = re.sub(r"(?m)^(Returns|Raises):\n +", r"\1: ", text)
    text = re.sub(r"(?m)^    (\w+(?:, \w+)*):", r"- `\1`:", text)
    return re.sub(r"(?m)^ {4,}", "  ", text).replace("<", "\\<")


def format_entry(name):
    *owner, attribute = name.split(".")
    target = RESULT_TYPES.get(name) or getattr(getattr(ej, *owner) if owner else ej, attribute)
    lines = [
        f"### {name}\n",
        *[f"`{format_signature(name, target)}`\n"] * (format_signature(name, target) != name),
        format_docstring(target),
        "",
    ]
    own_classes = [each for each in getattr(target, "__mro__", ()) if each.__module__.startswith("ergmjax")]
    members = [
        f"- `{format_signature(f'{name}.{key}', getattr(target, key))}`: "
        + " ".join(format_docstring(getattr(target, key)).split())
        for key, member in {k: v for each in reversed(own_classes) for k, v in vars(each).items()}.items()
        if not key.startswith("_")
        and (inspect.isfunction(member) or isinstance(member, property | cached_property | classmethod))
        and member.__doc__
        and f"{name}.{key}" not in INTERNAL_MEMBERS
    ]
    return "\n".join([*lines, *(["Members:\n", *members, ""] if members else [])])


def render_page():
    if missing := set(ej.__all__) - {name for names in SECTIONS.values() for name in names.split()}:
        raise ValueError(f"These exported names are missing from SECTIONS: {missing}")
    sections = (f"## {title}\n\n" + "\n".join(map(format_entry, names.split())) for title, names in SECTIONS.items())
    return "\n".join([HEADER, *sections])


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(render_page(), "utf-8")

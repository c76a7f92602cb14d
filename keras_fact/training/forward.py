"""From a batch to the inputs of the supervised loss and of each objective's penalty."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
from keras import ops

from keras_fact.backend import Tensor, to_full_precision
from keras_fact.models import OutputSpec, get_whitening_layers
from keras_fact.objectives import Objective
from keras_fact.objectives.views import StepContext, View
from keras_fact.training import geometry
from keras_fact.training.batches import check_domains, get_target_labels, split_domains
from keras_fact.training.guard import Correction, LabelShiftGuard
from keras_fact.training.passes import ForwardPass, get_view_key
from keras_fact.training.run_state import RunState
from keras_fact.training.teacher import Teacher


def compute_step_outputs(
    inputs: Any,
    *,
    student: keras.Model,
    function: Callable[[Tensor], list[Tensor]],
    teacher: Teacher,
    objectives: Sequence[Objective],
    guard: LabelShiftGuard | None,
    output_spec: OutputSpec,
    run_state: RunState,
) -> dict[str, Any]:
    """Create every objective's views, and run the student and the teacher on them.

    `function` calls `student` in training mode, and returns its outputs and then any features.

    Returns:
        Under `"supervised"`, the student's outputs for each labeled view, the shared one first.
        Under `"target_supervised"`, those for the views that learn any `"target_labels"`.
        Under `"penalty_inputs"`, the arguments of each objective's `penalty`.
        Under `"warps"`, the `geometry.Warps` that moved the images, for their masks.
        Under `"target_weight"`, the guard's factor for the penalties on the target.
    """
    check_domains(inputs, objectives)
    source, target = split_domains(inputs)
    if objectives:
        source, target = (x if x is None else to_full_precision(x) for x in (source, target))
    geometry.check_objectives(objectives, output_spec)
    source, target, warps = geometry.warp_domains(source, target, objectives, output_spec)
    with geometry.keep_views_aligned(objectives, output_spec):
        for objective in objectives:
            source = objective.prepare_source(source)
        requests = [objective.views(source, target) for objective in objectives]
    needs_both_domains = bool(objectives and get_whitening_layers(student))
    is_source_replaced = any(objective.replaces_source for objective in objectives)
    views = _collect_views(source, target, requests, needs_both_domains, is_source_replaced)
    # The first view is the least augmented, and gives the statistics that inference uses.
    supported_views = _find_target_views(views) if get_target_labels(inputs) else []
    if get_target_labels(inputs) and not supported_views:
        supported_views = [View(target, "target")]
        views += supported_views
    student_views = [view for view in views if not view.teacher]
    labeled_views = [view for view in views if view.is_supervised]
    unlabeled = next(iter(_find_target_views(views)), None)
    if not (unlabeled and guard and guard.applies_to(output_spec)):
        guard = None

    is_shared = target is None and any(objective.shares_statistics for objective in objectives)
    hook, target_weight, class_prior = correction = (
        guard.compute_correction(get_whitening_layers(student)) if guard else Correction()
    )
    differentiated = labeled_views + supported_views
    differentiated += [
        view
        for objective, request in zip(objectives, requests, strict=True)
        for view in (request[1:] if objective.needs_labels else request)
    ]
    student_pass = ForwardPass(function, hook, is_shared)
    results = student_pass.run_student(student, student_views, differentiated)
    if teacher_views := [view for view in views if view.teacher]:
        teacher_pass = ForwardPass(function, hook, is_shared)
        results |= teacher.predict(student, lambda: teacher_pass.run_jointly(teacher_views))

    supervised = [results[get_view_key(view)].outputs for view in labeled_views]
    if guard and unlabeled:
        outputs = supervised[0], results[get_view_key(unlabeled)].outputs
        guard.observe_step(student, output_spec, correction, outputs, unlabeled.images)
    step = StepContext(output_spec, run_state.progress, supervised[0], class_prior)
    return {
        "supervised": supervised,
        "target_supervised": [results[get_view_key(view)].outputs for view in supported_views],
        "penalty_inputs": [
            objective.prepare_penalty_inputs([results[get_view_key(x)] for x in request], step)
            for objective, request in zip(objectives, requests, strict=True)
        ],
        "warps": warps,
        "target_weight": ops.convert_to_tensor(target_weight),
    }


def _find_target_views(views: Sequence[View]) -> list[View]:
    """Return the student's views of the target that do not take the batch's own labels."""
    return [x for x in views if x.domain == "target" and not (x.teacher or x.labeled)]


def _collect_views(
    source: Tensor,
    target: Tensor,
    requests: Sequence[Sequence[View]],
    needs_both_domains: bool,
    is_source_replaced: bool,
) -> list[View]:
    """Return the labeled images and the requested views, each once."""
    views = [view for request in requests for view in request]
    if is_source_replaced:
        views.sort(key=lambda view: not view.is_supervised)
    elif source is not None:
        views.insert(0, View(source, "source"))
    elif not any(view.is_supervised for view in views):
        views.insert(0, View(target, "target", labeled=True))
    # A network that runs at all must see both domains, to have statistics for each.
    if needs_both_domains and source is not None and target is not None:
        for is_teacher in sorted({view.teacher for view in views}):
            covered = {view.domain for view in views if view.teacher == is_teacher}
            unaugmented = View(source, "source", is_teacher), View(target, "target", is_teacher)
            views += [view for view in unaugmented if view.domain not in covered]
    distinct: dict[Any, View] = {}
    for view in views:
        distinct.setdefault(get_view_key(view), view)
    return list(distinct.values())

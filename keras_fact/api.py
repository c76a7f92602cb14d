"""`compare` and `adapt`: the pipeline with and without the labeled source."""

import os
import warnings
from collections.abc import Sequence
from typing import Any

import keras

from keras_fact.adaptation.methods import Methods
from keras_fact.adaptation.pipeline import run_pipeline
from keras_fact.adaptation.problem import create_problem
from keras_fact.data.inputs import has_labels
from keras_fact.reporting.comparison import Comparison


def compare(
    model: keras.Model,
    source: Any,
    target: Any,
    methods: Methods = (),
    *,
    support_set: Any = None,
    class_prior: Any = None,
    foundation_model: str | keras.Model | None = None,
    min_accuracy: float | None = None,
    steps: int = 1000,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    test: Any = None,
    from_logits: bool | None = None,
    seed: int = 0,
    backup_dir: str | os.PathLike[str] | None = None,
    callbacks: Sequence[keras.callbacks.Callback] | None = None,
    verbose: int = 0,
) -> Comparison:
    """Adapt copies of `model` under different assumptions, and recommend one.

    The baseline is `model` itself or, if it has not learned the source yet, a copy that is trained
    on the source only. The others are those of `adapt`, which keep learning the
    source, and a run with both papers' losses. Without labels, the baseline is recommended unless
    the evidence supports another. With labels, [more candidates learn them](choosing.md).

    If only a final `Dense` is trainable and there are no `methods`, the rest of `model` runs once
    for each image, into a cache on disk. The candidates are then heads that share it, fitted in
    closed form, so that `steps`, `learning_rate` and `backup_dir` have no effect.

    A [segmentation or a regression](tasks.md) has its own candidates and columns.

    Args:
        model: A built Sequential or Functional classifier, trained or not. It is not modified.
        source: Labeled images of shape `(height, width, channels)`, as `data.pair` takes them.
            With `None`, this is `adapt` with its whole table.
        target: Target images. Any labels only fill the `accuracy` and `loss` columns.
        methods: More candidates: names such as `"MEC"` or `"FACT+MEC"`, objectives, or lists of
            objectives. A dict gives them custom names. Each trains from `model`, beside a
            source-only run with the same batches, augmentation, and Adam with cosine decay.
        support_set: As in `adapt`, like `class_prior`. Its images are left out of the scores.
        foundation_model: A preset such as `"hf://facebook/dinov2-small"`, or a model from images to
            features. It labels the target, and a copy of `model` learns that.
        min_accuracy: The accuracy, from 0 to 1, that the verdicts "deploy" and "keep" need.
        steps: The most training steps for each run.
        batch_size: Images of each domain per step. By default 32, or 8 crops in a segmentation.
        learning_rate: The initial learning rate. By default, self-training takes `adapt`'s, and
            other runs 1e-4, or 3e-3 if the normalization layers have never been updated.
        test: Labeled target images to score on, in place of `target`.
        from_logits: Whether the model returns logits, if neither its last layer nor its loss says.
        seed: Fixes the batches and all other draws. It is set as Keras's global seed.
        backup_dir: A directory for checkpoints. The same call resumes from it, also with another
            `support_set`; one with other arguments, images or weights raises `FileExistsError`.
        callbacks: Keras callbacks for every `fit` of every candidate, such as `TensorBoard`.
        verbose: As in `fit`. The logger `keras_fact` names each stage at the level `INFO`.

    Returns:
        A `Comparison`. Its `rows` has a dict for each candidate, the recommended one first: the
        name under `"method"`, `TargetMonitor`'s scores, the `"changed_share"` of the baseline's
        predictions and, with labels, `"accuracy"` and `"loss"`. `recommended` is the first name,
        and `estimate` its accuracy: a `value` between `low` and `high`. `verdict` is "deploy",
        "keep", "label more" or "not good enough", and `reason` explains it. `is_decided` is false
        if the choice is only the conservative one. `models` and `histories` map names to
        classifiers and to their training logs. `select_review_indices(count, seed=0)` gives the
        target images to label, and `select_review_paths` their files. `predict()` gives a dict for
        each target image. `save(output_directory, review_count=None, overwrite=False)` writes
        [the command line's files](command-line.md#output).

    Example:

    >>> stack = [keras.Input((4, 4, 1)), keras.layers.Flatten(), keras.layers.Dense(2)]
    >>> x = np.random.rand(16, 4, 4, 1)
    >>> result = compare(keras.Sequential(stack), (x, np.arange(16) % 2), x, steps=1)
    >>> len(result.select_review_indices(5))
    5
    """
    # Objectives draw their seeds when they are created.
    keras.utils.set_random_seed(seed)
    problem = create_problem(
        model,
        source,
        target,
        methods,
        support_set=support_set,
        class_prior=class_prior,
        steps=steps,
        batch_size=batch_size,
        learning_rate=learning_rate,
        test=target if test is None and has_labels(target) else test,
        from_logits=from_logits,
        seed=seed,
        backup_dir=backup_dir,
        foundation_model=foundation_model,
        min_accuracy=min_accuracy,
        callbacks=callbacks or (),
        verbose=verbose,
    )
    return Comparison(**vars(run_pipeline(problem)))


def adapt(
    model: keras.Model,
    images: Any,
    *,
    support_set: Any = None,
    class_prior: Any = None,
    steps: int | None = None,
    batch_size: int = 32,
    learning_rate: float | None = None,
    from_logits: bool | None = None,
    verbose: int = 0,
) -> keras.Model:
    """Adapt a copy of `model` to unlabeled `images`.

    The candidates are the model unchanged, the model with the images' normalization statistics,
    and two self-trained ones, of which only one assumes the source's class prior. If the evidence
    supports none, a warning names the 20 images to label, and the outputs stay unchanged.

    If only a final `Dense` is trainable, and no layer has normalization statistics, that head is
    refitted in closed form, on cached features. A [segmentation or a regression](tasks.md) has its
    own candidates, which take gradient steps only with a `support_set`.

    Args:
        model: A built Sequential or Functional classifier, or a `Trainer`. It is not modified.
        images: At least 16 images of shape `(height, width, channels)`, as `model.predict` takes
            them, in any form that `data.pair` takes. Labels are ignored.
        support_set: Up to 2,048 labeled target images, as `(images, labels)` or a dataset. More
            candidates learn them, and they decide the choice by cross-validation.
        class_prior: The target's class proportions or counts, if they are known: one for each
            class, or a dict by class name or index, in which absent classes may be omitted.
        steps: Steps for each self-trained candidate. By default 256, or 96 for a model of over two
            million parameters. 0 only re-estimates the statistics. A target of under 1,024 images
            gets at most 32 passes.
        batch_size: Images per step.
        learning_rate: Adam's initial learning rate, which then decays. By default `0.35/√N` for N
            trainable parameters, and at most 0.002.
        from_logits: Whether the model returns logits, if neither its last layer nor its loss says.
        verbose: As in `fit`.

    Returns:
        A converted model that predicts with the target's statistics, and keeps the source's.
        Frozen weights are unchanged.

    Example:

    >>> stack = [keras.layers.Conv2D(8, 3), keras.layers.BatchNormalization()]
    >>> stack += [keras.layers.Flatten(), keras.layers.Dense(3)]
    >>> model = keras.Sequential([keras.Input((9, 9, 3)), *stack])
    >>> adapt(model, np.random.rand(32, 9, 9, 3), steps=0).output_shape
    (None, 3)
    """
    problem = create_problem(
        model,
        None,
        images,
        support_set=support_set,
        class_prior=class_prior,
        steps=steps,
        batch_size=batch_size,
        learning_rate=learning_rate,
        from_logits=from_logits,
        verbose=verbose,
    )
    result = run_pipeline(problem)
    if not result.is_decided:
        is_unchanged = result.recommended == next(iter(result.candidates))
        action = "changed nothing" if is_unchanged else f"returned {result.recommended!r}"
        warnings.warn(
            f"`adapt` {action}. {result.reason} Label the images at the indices "
            f"{sorted(result.select_review_indices().tolist())}, and pass them as `support_set`.",
            stacklevel=2,
        )
    return result.models[result.recommended]

"""The model that trains a classifier with any combination of objectives."""

import contextlib
import dataclasses
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self

import keras
from keras import ops

from keras_fact import validation
from keras_fact.backend import (
    IS_TENSORFLOW,
    Tensor,
    distribution,
    get_row_count,
    keras_internals,
    to_full_precision,
)
from keras_fact.backend.progress import LOGGER
from keras_fact.callbacks import TargetMonitor
from keras_fact.data.inputs import is_tf_dataset
from keras_fact.data.provenance import record_training_data
from keras_fact.layers import domains
from keras_fact.layers.image_augmenter import ImageAugmenter
from keras_fact.models import (
    LossSpec,
    OutputSpec,
    features,
    get_input_shape,
    graph,
    inference,
    inspect_outputs,
    inspection,
    metadata,
    precision,
    rebuilding,
)
from keras_fact.objectives import Objective
from keras_fact.training import (
    batches,
    control_callback,
    forward,
    geometry,
    input_checks,
    migrations,
    step_validation,
    tensorflow_step,
)
from keras_fact.training.guard import LabelShiftGuard
from keras_fact.training.jax_step import Logs, run_jax_step
from keras_fact.training.run_state import RunState, SkippedBatches
from keras_fact.training.sites import SiteStates, find_site_variables
from keras_fact.training.teacher import Teacher, get_seed_states


@keras.saving.register_keras_serializable(package="keras_fact")
class Trainer(keras_internals.EagerBuildModel):
    """Trains a classifier, in place, on its compiled loss plus the objectives' penalties.

    Compile and fit it like any Keras model, on `(x, y[, w])` or, with unlabeled target images, on
    `({"source": xs, "target": xt}, ys[, w])`. Images have the shape `(batch, ...)`, and the two
    domains may differ in batch size. With `"target_labels"` and `"target_weights"` in that dict,
    as `data.pair` adds for a `support_set`, the target rows of nonzero weight are supervised too.
    Validation and `evaluate` use the source's statistics;
    `predict` and `export` use the target's. Labels may also be masks or values, for any loss.

    The logs add `supervised_loss`, each unweighted penalty (as in `mec_loss`), and
    `skipped_batches`: those that would have introduced a NaN, and so changed nothing.

    Args:
        classifier: A Sequential, Functional or subclassed model with one input and one output.
        objectives: The methods to combine. None is plain training.
        teacher_momentum: The fraction of itself that the teacher keeps at each update. The default
            is the plain average of the first 2,000 steps; 0 is a copy of the student.
        from_logits: Whether the classifier returns logits, if neither its last layer nor the
            compiled loss says.
        guard: Whether to allow for label shift. Without it, the target is assumed to have the
            source's class prior, as in the papers.

    Example:

    >>> from keras_fact.objectives import FACT
    >>> classifier = keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(3, "softmax")])
    >>> trainer = Trainer(classifier, [FACT()])
    >>> trainer.compile("adam", "sparse_categorical_crossentropy")
    >>> run = trainer.fit(keras.random.uniform((8, 6, 6, 1)), ops.arange(8) % 3, verbose=0)
    >>> sorted(run.history)
    ['fact_loss', 'loss', 'skipped_batches', 'supervised_loss']
    """

    def __init__(
        self,
        classifier: keras.Model,
        objectives: Objective | Sequence[Objective] = (),
        *,
        teacher_momentum: float = 0.9995,
        from_logits: bool | None = None,
        guard: bool = True,
        **kwargs: Any,
    ) -> None:
        objectives = list(objectives) if isinstance(objectives, Sequence) else [objectives]
        input_checks.check_components(classifier, objectives)
        # The classifier's policy decides whether `compile` scales the loss.
        super().__init__(**{"dtype": classifier.dtype_policy, **kwargs})
        self.autocast = False
        self.supports_jit = not (
            IS_TENSORFLOW and inspection.get_uncompilable_resizings(classifier)
        )
        self.classifier = classifier
        self.objectives = objectives
        self.from_logits = from_logits
        self.teacher = Teacher(
            validation.check_number("teacher_momentum", teacher_momentum, high=1)
        )
        self.run_state = RunState()
        self.sites = SiteStates()
        self.guard = LabelShiftGuard() if guard and objectives else None
        terms = ["supervised", *(objective.name for objective in objectives)] if objectives else []
        self.loss_terms = [keras.metrics.Mean(f"{term}_loss", "float32") for term in terms]
        self.skipped_batches = SkippedBatches()
        self._call_with_features: Callable[..., list[Tensor]] | None = None
        self._is_evaluating = self._is_fitting = self._is_site_selected = False
        distribution.check_same_scope(self, "classifier", classifier.variables)
        distribution.check_same_scope(
            self, "objectives", [v for x in objectives for v in x.variables]
        )

    def build(self, input_shape: Any) -> None:
        if self.teacher.built:
            return
        is_paired = isinstance(input_shape, Mapping)
        shape = batches.get_labeled_images(input_shape) if is_paired else input_shape
        self.image_shape = (None, *shape[1:])
        images = keras.KerasTensor(self.image_shape)
        with distribution.model_scope(self):
            outputs = inference.call_classifier(self.classifier, images)
            if not hasattr(outputs, "shape"):
                raise ValueError(
                    "The classifier must return one tensor of class scores. Wrap it in a model "
                    f"that selects that output. Received: outputs={outputs}"
                )
            self.output_count = outputs.shape[-1] if len(outputs.shape) > 1 else 1
            # Found once, because it may need a forward pass with concrete weights.
            self.output_structure = inspect_outputs(self.classifier, self.image_shape)
            data_format = inspection.infer_data_format(self.classifier, self.image_shape)
            feature_width = self._expose_features()
            for objective in self.objectives:
                if data_format and isinstance(objective.augmenter, ImageAugmenter):
                    objective.augmenter.data_format = data_format
                if objective.augmenter is not None and not objective.augmenter.built:
                    objective.augmenter(images)
                objective.build_state(self.output_count, feature_width)
            if self.guard:
                self.guard.build_for(self.classifier, self.output_count)
            self.teacher.build_for(self.classifier)

    def build_from_batch(self, batch: Any) -> None:
        """Create all variables now, so that the step is traced once and creates none."""
        x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(batch)
        parts = batches.get_labeled_images(x), y, sample_weight
        with distribution.model_scope(self):
            self.build(tuple(parts[0].shape))
            self.build_symbolically(tuple(map(batches.to_symbolic, parts)))

    def call(self, inputs: Any, training: bool | None = False) -> Any:
        """Return the classifier's outputs or, in training, those for all views of the step."""
        if not training:
            images = (
                inputs.get("target", inputs.get("source"))
                if isinstance(inputs, Mapping)
                else inputs
            )
            return inference.call_classifier(self.classifier, images)
        self.run_state.reseed_generators(get_seed_states(self))
        if (site_indices := batches.get_site_indices(inputs)) is not None:
            self.sites.load(site := ops.max(site_indices), self._get_site_variables())
        outputs = forward.compute_step_outputs(
            inputs,
            student=self.classifier,
            function=self._call_student,
            teacher=self.teacher,
            objectives=self.objectives,
            guard=self.guard,
            output_spec=self._infer_output_spec(),
            run_state=self.run_state,
        )
        if site_indices is not None:
            self.sites.store(site, self._get_site_variables())
        return outputs

    def compute_loss(
        self,
        x: Any = None,
        y: Any = None,
        y_pred: Any = None,
        sample_weight: Any = None,
        training: bool = True,
    ) -> Tensor:
        """Return this replica's part of the step's loss. The parts sum to the global batch's."""
        compute_compiled_loss = super().compute_loss

        def compute_view_loss(outputs: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
            if LossSpec.from_loss(self.loss).from_logits:
                outputs = self._infer_output_spec().to_logits(outputs)
            return compute_compiled_loss(x, labels, outputs, weights, training)

        labels, weights = geometry.align_labels(y, sample_weight, y_pred)
        if not isinstance(y_pred, Mapping):
            return compute_view_loss(y_pred, labels, weights)
        losses = [compute_view_loss(view, labels, weights) for view in y_pred["supervised"]]
        loss = sum(losses) / len(losses)
        for view in y_pred["target_supervised"]:
            view, labels, weights = geometry.align_support_rows(
                view, y_pred["warps"]["target"], *batches.get_target_labels(x)
            )
            # The difference removes the regularization terms, which the loss already has.
            loss += compute_view_loss(view, labels, weights)
            loss -= compute_view_loss(view, labels, 0 * weights)
        row_count, all_reduce_sum = get_row_count(y), distribution.all_reduce_sum
        # Keras weights all replicas equally, even if their batch sizes differ.
        weight = (
            distribution.get_replica_count() * row_count / ops.maximum(all_reduce_sum(row_count), 1)
        )
        loss = ops.where(row_count > 0, weight * ops.cast(loss, "float32"), 0)
        terms = [loss]
        for objective, inputs in zip(self.objectives, y_pred["penalty_inputs"], strict=True):
            penalty = objective.compute_penalty(inputs, self._infer_output_spec())
            terms.append(
                _compute_mean_penalty(penalty, None if objective.needs_target else sample_weight)
            )
            target_weight = y_pred["target_weight"] if objective.needs_target else 1
            loss += objective.compute_weight(self.run_state.progress) * target_weight * terms[-1]
        for tracker, term in zip(self.loss_terms, terms, strict=False):
            tracker.update_state(all_reduce_sum(ops.stop_gradient(term)), sample_weight=row_count)
        return loss

    def compute_metrics(self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None) -> Logs:
        outputs = y_pred["supervised"][0] if isinstance(y_pred, Mapping) else y_pred
        labels, weights = geometry.align_labels(y, sample_weight, y_pred)
        return super().compute_metrics(x, labels, outputs, weights)

    def get_metrics_result(self) -> Logs:
        hidden = [x.name for x in (*self.loss_terms, self.skipped_batches) if self._is_evaluating]
        return {k: v for k, v in super().get_metrics_result().items() if k not in hidden}

    def train_step(self, *state_and_data: Any) -> Any:
        if not IS_TENSORFLOW:
            state, data = state_and_data
            variables = self.trainable_variables, self.non_trainable_variables
            return run_jax_step(
                state,
                data,
                super().train_step,
                self.optimizer,
                self._get_label_range(),
                variables=(*variables, self.optimizer.variables, self.metrics_variables),
                finish_step=self._finish_step,
            )
        result = tensorflow_step.run_tensorflow_step(
            state_and_data[0],
            self._compute_loss_and_metrics,
            self.optimizer,
            self._get_label_range(),
            parameters=self.trainable_weights,
            statistics=self.non_trainable_weights,
            get_metric_variables=lambda: self.metrics_variables,
        )
        return distribution.add_worker_axis(self._finish_step(*result))

    def test_step(self, *state_and_data: Any) -> Any:
        *state, data = state_and_data
        x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
        mapping = zip(self.non_trainable_variables, state[0][1], strict=True) if state else ()
        with keras.StatelessScope(list(mapping)):
            slot = ops.cast(self.run_state.evaluated_slot.value, "int32")
        with domains.use_scope(domains.InferenceScope(slot)):
            result = super().test_step(*state, (batches.get_labeled_images(x), y, sample_weight))
        return distribution.add_worker_axis(result) if IS_TENSORFLOW else result

    def fit(self, *args: Any, **kwargs: Any) -> keras.callbacks.History:
        """Check the data, then train. The arguments are those of `keras.Model.fit`."""
        arguments = inspect.signature(super().fit).bind(*args, **kwargs).arguments
        x, y, steps = arguments.get("x"), arguments.get("y"), arguments.get("steps_per_epoch")
        if batch := self._prepare_training(x, y, arguments.get("sample_weight")):
            steps = input_checks.validate_labels(x, y, self._get_label_range(), not steps)
            preprocessing = input_checks.inspect_images(x, batch[0])
            class_names = getattr(x, "class_names", None)
            record_training_data(
                self.classifier, max(self.output_count, 2), class_names, preprocessing
            )
        callbacks = arguments.get("callbacks") or []
        callbacks = keras.tree.flatten(getattr(callbacks, "callbacks", callbacks))
        # A monitor's logs must exist before another callback reads them.
        callbacks.sort(key=lambda callback: not isinstance(callback, TargetMonitor))
        control = control_callback.TrainingControlCallback(
            self._get_label_range, self._synchronize_teacher, steps
        )
        # Keras's default causes a warning on data that it cannot shuffle.
        arguments.setdefault("shuffle", not (is_tf_dataset(x) or isinstance(x, Iterator)))
        with graph.override_attribute([self], "_is_fitting", True):
            history = super().fit(**arguments | {"callbacks": [*callbacks, control]})
        if step_validation.unwrap_optimizer(self.optimizer).use_ema:
            # The optimizer copied its average into the student, which must not reset the teacher.
            self.teacher.record_student(self.classifier)
        return history

    def train_on_batch(
        self, x: Any, y: Any = None, sample_weight: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        self._prepare_training(x, y, sample_weight)
        input_checks.validate_labels(x, y, self._get_label_range(), needs_length=False)
        self._synchronize_teacher()
        logs = super().train_on_batch(x, y, sample_weight, *args, **kwargs)
        control_callback.check_skipped_steps(self.run_state, self._get_label_range())
        return logs

    def evaluate(self, *args: Any, domain: str = "source", **kwargs: Any) -> Any:
        """Score labeled images, with the arguments and the result of `keras.Model.evaluate`.

        Args:
            domain: Where the images come from: `"source"`, `"target"` or a site's name.
                `DomainWhitening` layers use that domain's statistics, and unless `verbose=0` a
                log line says so.
        """
        verbose = inspect.signature(super().evaluate).bind(*args, **kwargs).arguments.get("verbose")
        with self._evaluation_scope(domain):
            if verbose != 0 and not self._is_fitting and inspection.get_whitening_layers(self):
                LOGGER.warning("Evaluating with the %s domain's statistics", domain)
            return super().evaluate(*args, **kwargs)

    def test_on_batch(self, *args: Any, domain: str = "source", **kwargs: Any) -> Any:
        with self._evaluation_scope(domain):
            return super().test_on_batch(*args, **kwargs)

    def predict(self, *args: Any, **kwargs: Any) -> Any:
        inspection.check_site_selected(self)
        return super().predict(*args, **kwargs)

    def predict_on_batch(self, x: Any) -> Any:
        inspection.check_site_selected(self)
        return super().predict_on_batch(x)

    @contextlib.contextmanager
    def site_scope(self, name: str) -> Iterator[None]:
        """Make the site `name` the target inside a `with` block, for `predict` and `export`."""
        index = self.sites.names.index(validation.check_choice("name", name, self.sites.names))
        self.sites.load(index, self._get_site_variables())
        with graph.override_attribute([self], "_is_site_selected", True):
            yield

    @property
    def unselected_sites(self) -> Sequence[str]:
        return () if self._is_site_selected else self.sites.names

    def teacher_model(self) -> keras.Model:
        """Return a copy of the classifier, with the teacher's weights and statistics."""
        if not self.built:
            raise ValueError("The teacher does not exist yet. Call `fit` or `build` first.")
        if self.sites.names:
            raise ValueError("The teacher has no statistics per site. Use `fold`, with a `domain`.")
        self._synchronize_teacher()
        return rebuilding.copy_model(self.classifier, [x.numpy() for x in self.teacher.shadows])

    def export(self, *args: Any, **kwargs: Any) -> Any:
        """Export the student alone, in float32. The arguments are those of `keras.Model.export`."""
        if not self.built:
            raise ValueError("There is nothing to export yet. Call `fit` or `build` first.")
        inspection.check_site_selected(self)
        with precision.full_precision_scope(self.classifier):
            images = keras.Input(batch_shape=(None, *get_input_shape(self)[1:]))
            student = keras.Model(images, inference.call_classifier(self.classifier, images))
            return student.export(*args, **kwargs)

    def load_weights(self, *args: Any, **kwargs: Any) -> None:
        if not self.built and (inputs := getattr(self.classifier, "inputs", None)):
            self.build(inputs[0].shape)
        super().load_weights(*args, **kwargs)

    def load_own_variables(self, store: Any) -> None:
        migrations.migrate_weights(store)
        super().load_own_variables(store)

    def get_build_config(self) -> dict[str, Any] | None:
        stored = dataclasses.asdict(metadata.get_metadata(self))
        config = {"metadata": stored, "site_names": list(self.sites.names)}
        return {"input_shape": self.image_shape, **config} if self.built else None

    def build_from_config(self, config: dict[str, Any]) -> None:
        self.build(config["input_shape"])
        if names := config.get("site_names"):
            self._build_sites(names)
        # A Sequential classifier has no input layer to hold the metadata until it is built.
        if stored := config.get("metadata"):
            metadata.set_metadata(self.classifier, metadata.ModelMetadata.from_config(stored))

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "classifier": keras.saving.serialize_keras_object(self.classifier),
            "objectives": keras.saving.serialize_keras_object(list(self.objectives)),
            "teacher_momentum": self.teacher.momentum,
            "from_logits": self.from_logits,
            "guard": self.guard is not None,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        components = {key: config[key] for key in ("classifier", "objectives")}
        return cls(**config | keras.saving.deserialize_keras_object(components))

    def _expose_features(self) -> int:
        """Make `_call_student` return features if an objective needs them, and return their width.

        Pseudo-labels fall back to the outputs if there is not one row of features per image.
        """
        is_per_pixel = len(self.output_structure.shape) > 1
        if any(objective.needs_features for objective in self.objectives):
            exposed = features.expose_features(self.classifier)
        elif any(x.needs_labels for x in self.objectives) and not is_per_pixel:
            exposed = inference.expose_image_features(self.classifier, self.image_shape)
        else:
            exposed = None
        # A bound method, which Keras does not track: it would save the layers twice.
        self._call_with_features = exposed and exposed.__call__
        return exposed.outputs[1].shape[-1] if exposed else self.output_count

    def _call_student(self, images: Tensor) -> list[Tensor]:
        function = self._call_with_features or self.classifier
        images = inference.preprocess_images(self.classifier, images)
        return keras.tree.flatten(function(images, training=True))

    def _compute_loss_and_metrics(self, x: Any, y: Tensor, sample_weight: Tensor) -> Tensor:
        outputs = self(x, training=True)
        loss = self.compute_loss(x, y, outputs, sample_weight, training=True)
        row_count = get_row_count(batches.get_labeled_images(x))
        self.metrics[0].update_state(distribution.all_reduce_sum(loss), sample_weight=row_count)
        self.compute_metrics(x, y, outputs, sample_weight)
        return loss

    def _finish_step(self, skip_reason: Tensor, has_student_changed: Tensor) -> Logs:
        self.teacher.update(self.classifier, has_student_changed)
        self.run_state.record_step(skip_reason)
        self.skipped_batches.update_state(skip_reason)
        return self.get_metrics_result()

    def _prepare_training(self, x: Any, y: Any, sample_weight: Any) -> tuple[Any, ...] | None:
        """Check the compilation and the batch structure, build, and return `describe_batch`."""
        if not self.compiled:
            raise ValueError("Call `compile(optimizer, loss)` on the trainer before training it.")
        distribution.check_same_scope(self, "optimizer", self.optimizer.variables)
        if IS_TENSORFLOW and self.distribute_strategy.num_replicas_in_sync > 1:
            input_checks.check_replicable(
                steps_per_execution=self.steps_per_execution > 1,
                gradient_accumulation_steps=step_validation.unwrap_optimizer(
                    self.optimizer
                ).gradient_accumulation_steps,
                jit_compile=self.jit_compile,
            )
        if batch := batches.describe_batch(x, y, sample_weight):
            batches.check_domains(batch[0], self.objectives)
            self.build_from_batch(batch)
            has_sites = batches.get_site_indices(batch[0]) is not None
            if has_sites and not hasattr(x, "site_names"):
                raise ValueError(
                    "The batches have sites, but the dataset has lost their names. Fit on the "
                    "result of `data.pair` itself, or copy its `site_names` attribute."
                )
            if has_sites or self.sites.names:
                self._build_sites(x.site_names if has_sites else ())
        # On JAX, an error inside the first step would leave the variables without their values.
        if self.objectives and (self.built or graph.is_built_graph(self.classifier)):
            geometry.check_objectives(self.objectives, self._infer_output_spec())
        return batch

    def _build_sites(self, names: Sequence[str]) -> None:
        with distribution.model_scope(self):
            self.sites.build_for(names, self._get_site_variables())

    def _get_site_variables(self) -> list[keras.Variable]:
        return find_site_variables(self.classifier, self.objectives, self.guard)

    def _infer_output_spec(self) -> OutputSpec:
        return OutputSpec.from_model(self, is_classifier=False)

    def _get_label_range(self) -> input_checks.LabelRange:
        return input_checks.LabelRange(LossSpec.from_loss(self.loss), self.output_count)

    def _synchronize_teacher(self) -> None:
        optimizer = step_validation.unwrap_optimizer(getattr(self, "optimizer", None))
        self.teacher.synchronize(self.classifier, keras_internals.get_ema_variables(optimizer))

    @contextlib.contextmanager
    def _evaluation_scope(self, domain: str) -> Iterator[None]:
        with (
            inspection.domain_scope(self, domain) as slot,
            graph.override_attribute([self], "_is_evaluating", True),
        ):
            # A variable, because a Python value would be constant in the traced step.
            self.run_state.evaluated_slot.assign(slot)
            yield


def _compute_mean_penalty(penalty: Tensor, weights: Tensor) -> Tensor:
    """Return this replica's part of the mean over the global batch. Pixels are averaged first."""

    def average_rows(x: Tensor) -> Tensor:
        return ops.cast(ops.mean(to_full_precision(x), tuple(range(1, len(x.shape)))), "float32")

    penalty = average_rows(penalty)
    if weights is not None:
        penalty *= average_rows(weights)
    return ops.sum(penalty) / ops.maximum(distribution.all_reduce_sum(get_row_count(penalty)), 1)

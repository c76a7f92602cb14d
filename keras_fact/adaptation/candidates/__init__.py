"""The candidate generators. To add a candidate, write one file, and list its generator here."""

from collections.abc import Callable, Iterable

from keras_fact.adaptation.candidate import Candidate, Candidates
from keras_fact.adaptation.candidates import (
    fine_tuning,
    foundation,
    objectives,
    rescaling,
    self_training,
    statistics,
)
from keras_fact.adaptation.candidates.baseline import generate_baseline
from keras_fact.adaptation.problem import Problem

# It gets the candidates of the generators before it, and yields none where it does not apply.
CandidateGenerator = Callable[[Problem, Candidates], Iterable[Candidate]]

GENERATORS: tuple[CandidateGenerator, ...] = (
    generate_baseline,
    objectives.generate_source_only,
    rescaling.generate_rescaled,
    statistics.generate_with_target_statistics,
    foundation.generate_student,
    self_training.generate_self_trained,
    objectives.generate_with_methods,
    objectives.generate_with_papers,
    fine_tuning.generate_fine_tuned,
)

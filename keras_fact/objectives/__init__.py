"""Training methods. Give a `Trainer` any number of them: they combine."""

from keras_fact.objectives.coral import CORAL
from keras_fact.objectives.dann import DANN
from keras_fact.objectives.entropy import Entropy
from keras_fact.objectives.fact import FACT
from keras_fact.objectives.mcc import MCC
from keras_fact.objectives.mec import MEC
from keras_fact.objectives.objective import Objective
from keras_fact.objectives.self_ensembling import SelfEnsembling
from keras_fact.objectives.views import View

__all__ = ["CORAL", "DANN", "FACT", "MCC", "MEC", "Entropy", "Objective", "SelfEnsembling", "View"]

"""Optimizers and learning-rate schedules, with PyTorch's names, arguments and checkpoint format."""

from pyconv.optim import lr_scheduler
from pyconv.optim.lbfgs import LBFGS
from pyconv.optim.muon import Muon
from pyconv.optim.optimizer import Optimizer
from pyconv.optim.rules import SGD, Adadelta, Adagrad, Adam, AdamW, RMSprop

__all__ = ["LBFGS", "SGD", "Adadelta", "Adagrad", "Adam", "AdamW", "Muon", "Optimizer", "RMSprop", "lr_scheduler"]

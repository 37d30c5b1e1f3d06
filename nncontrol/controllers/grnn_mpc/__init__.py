"""Predictive control on a model that is learned online."""

from nncontrol.controllers.grnn_mpc.controller import GRNNMPC
from nncontrol.controllers.grnn_mpc.model import LearnedModel

__all__ = ["GRNNMPC", "LearnedModel"]

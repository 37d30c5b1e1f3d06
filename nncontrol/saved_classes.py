"""The classes that a saved file may hold, and their modules. Files name the class alone, so it can move."""

SAVED_CLASSES = {
    "Channels": "core.interface",
    "Interface": "core.interface",
    "PID": "controllers.pid",
    "LinearController": "controllers.linear",
    "PredictiveGRNN": "controllers.predictive_grnn",
    "AdaptiveEstimator": "controllers.adaptive_estimator",
    "AdaptiveGRNN": "controllers.adaptive_grnn",
    "IdentifiedModel": "identification.model",
    "Validation": "identification.validation",
    "GRNNRecurrence": "identification.grnn_recurrence",
    "StateSpace": "networks.state_space.model",
    "Recurrence": "networks.splines.recurrence",
    "Lags": "networks.splines.recurrence",
    "SplineMap": "networks.splines.spline_map",
    "Basis": "networks.splines.basis",
    "Axis": "networks.splines.basis",
    "GRNN": "networks.grnn.estimator",
}

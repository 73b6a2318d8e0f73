"""Terms that a report explains, if it uses them."""

GLOSSARY = {
    "90% interval": "The range around a prediction that should hold 9 measurements in 10.",
    "classic detector": "The usual method for this job, fitted to the same history, to compare with.",
    "classic stack": "The usual blend of PLS, SVR and a neural network, fitted to the same history, to compare with.",
    "cross-validation": "Testing a model on rows that were kept out of its training, in turn.",
    "F1": "How well alerts and labelled events overlap, from 0 (not at all) to 1 (exactly).",
    "HRL": "High RBF level: the score above which a detector raises an alert.",
    "Learner": "One method of fitting a model. A stack is a weighted blend of several.",
    "MAPE": "The mean error, as a percentage of the measurement.",
    "Pareto front": "The settings at which no goal can be improved without making another worse.",
    "R²": "The share of the variation that a model explains: 1 is all, and 0 is no better than the mean.",
    "RMSE": "The root of the mean squared error: a typical miss, in which large ones count more.",
    "robust z-score": "A simple rule, to compare with: alert when any one sensor is far from its recent median.",
}

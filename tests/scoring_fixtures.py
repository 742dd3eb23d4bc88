"""A regression model and a three-class model, with targets, for the tests of metrics."""

import numpy as np
from scipy.special import expit, softmax
from support import add_noise, make_linear_network, sample_labels, sample_normal

import weighin as wi

X = sample_normal(400, 3)
LINEAR_MODEL = make_linear_network(2, -1, 0)
MULTICLASS_MODEL = wi.Network.from_weights([[[2, -2, 0], [0, -1, 2], [0, 0, 0]]])  # gives logits
Y_CONTINUOUS = add_noise(LINEAR_MODEL.predict(X))[:, 0]
Y_BINARY = sample_labels(expit(LINEAR_MODEL.predict(X)))
Y_MULTICLASS = sample_labels(softmax(MULTICLASS_MODEL.predict(X), axis=1))
ROW_COUNT = len(X)


def compute_pinball_loss(y, quantiles):
    errors = y[:, None] - quantiles
    return np.maximum([0.1, 0.5, 0.9] * errors, [-0.9, -0.5, -0.1] * errors).mean()

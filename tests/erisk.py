"""eRisk's measures, as its overview papers define them. A delay is the number of posts read, or None."""

import math
from statistics import mean, median


def erde(truths, delays, deadline):
    costs = []
    for truth, delay in zip(truths, delays, strict=True):
        if delay is None:
            costs.append(1 if truth else 0)
        elif truth:
            costs.append(1 - 1 / (1 + math.exp(delay - deadline)))
        else:
            costs.append(sum(truths) / len(truths))
    return mean(costs)


def latency_f1(truths, delays):
    right = [delay for truth, delay in zip(truths, delays, strict=True) if truth and delay is not None]
    if not right:
        return 0
    precision, recall = len(right) / sum(delay is not None for delay in delays), len(right) / sum(truths)
    speed = 1 - median(-1 + 2 / (1 + math.exp(-0.0078 * (delay - 1))) for delay in right)
    return 2 * precision * recall / (precision + recall) * speed

"""Fitting the presence gate, once the masks are trained. Absent classes would make the masks timid."""

import logging
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fsseg.models.base import FewShotModel, PresenceGate
from fsseg.train.episodes import EpisodeSource

log = logging.getLogger("fsseg")
DECAY = 20.0  # a Gaussian prior on the weights, against the summed log loss
# Log odds. New classes and tiny objects score lower than what the head was trained on, and this offsets
# that. It was chosen on classes set aside from training.
NOVELTY_SHIFT = 0.5


@torch.no_grad()
def gather_evidence(
    model: FewShotModel, source: EpisodeSource, seeds: Iterable[int], shots: tuple[int, ...]
) -> tuple[Tensor, Tensor]:
    """Each episode's evidence in its query and in a picture without its class: [P, E], and [P] truths."""
    evidence, present = [], []
    for seed in seeds:
        rng = np.random.default_rng(seed)
        torch.manual_seed(seed)
        episode = source.draw(rng, int(rng.choice(shots)), plain=True)
        batch = source.batch([episode])
        concept = model.support(batch.support, batch.support_masks)
        absent = source.draw_absent(rng, episode.class_id)
        for truth, features in ((1.0, batch.query), (0.0, source.features([absent] if absent else []))):
            if features:
                evidence.append(model.query(features, concept)["evidence"].float())
                present.append(truth)
    return torch.cat(evidence), torch.tensor(present, device=evidence[0].device)


def fit_gate(gate: PresenceGate, evidence: Tensor, present: Tensor, shift: float = NOVELTY_SHIFT) -> None:
    """Fit the score as a calibrated chance, at even odds of presence.

    When fine-tuning, the prior is the gate as it was, so that a few episodes cannot undo it.
    """
    fitted = bool(gate.mean.any())
    if present.all():
        log.warning("Every picture holds every class, so the presence gate cannot learn what absence looks like.")
        if fitted:
            return
    if fitted:
        gate.direct.bias.data -= shift
    else:
        gate.mean.copy_(evidence.mean(0))
        gate.spread.copy_(evidence.std(0, correction=0) + 0.02)
    parameters = list(gate.requires_grad_(True).parameters())
    priors = [parameter.detach() * fitted for parameter in parameters]
    optimizer = torch.optim.LBFGS(parameters, max_iter=300, line_search_fn="strong_wolfe")

    def objective() -> Tensor:
        optimizer.zero_grad()
        loss = functional.binary_cross_entropy_with_logits(gate.logit(evidence), present, reduction="sum")
        penalty = sum((value - prior).square().sum() for value, prior in zip(parameters, priors, strict=True))
        loss = (loss + DECAY * penalty) / len(present)
        loss.backward()
        return loss

    optimizer.step(objective)
    gate.direct.bias.data += shift

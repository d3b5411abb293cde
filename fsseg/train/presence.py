"""Fitting the presence gate, once the masks are trained. Absent classes would make the masks timid."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fsseg.models.base import FewShotModel, PresenceGate
from fsseg.train.episodes import INVENTED, EpisodeSource

log = logging.getLogger("fsseg")
DECAY = 20.0  # a Gaussian prior on the weights, against the summed log loss
OFFSET_COST = 4.0  # in errors, for one unit of log odds squared, so that a few episodes cannot move the gate far


@dataclass(frozen=True)
class Trials:
    """P looks for a concept in a frame."""

    evidence: Tensor  # [P, E]
    present: Tensor  # [P] bool
    hardest: Tensor  # [P] bool: a real class, taught from the fewest shots


def fit_presence(
    model: FewShotModel,
    source: EpisodeSource,
    seeds: Iterable[int],
    shots: tuple[int, ...],
    autocast: torch.dtype | None,
) -> None:
    """Fit the model's gate on one episode for each seed."""
    with torch.autocast(model.backbone.mean.device.type, autocast, enabled=bool(autocast)):
        trials = gather_trials(model.eval(), source, seeds, shots)
    fit_gate(model.gate, trials)
    balance_gate(model.gate, trials)


@torch.no_grad()
def gather_trials(model: FewShotModel, source: EpisodeSource, seeds: Iterable[int], shots: tuple[int, ...]) -> Trials:
    """Look for each episode's concept in its query, and in a picture without its class."""
    evidence, facts = [], []
    for seed in seeds:
        rng = np.random.default_rng(seed)
        torch.manual_seed(seed)
        count = int(rng.choice(shots))
        episode = source.draw(rng, count, plain=True)
        batch = source.batch([episode])
        concept = model.support(batch.support, batch.support_masks)
        absent = source.draw_absent(rng, episode.class_id)
        for present, features in ((True, batch.query), (False, source.features([absent] if absent else []))):
            if features:
                evidence.append(model.query(features, concept)["evidence"].float())
                facts.append((present, count == min(shots) and episode.class_id != INVENTED))
    return Trials(torch.cat(evidence), *torch.tensor(facts, device=evidence[0].device).T)


def fit_gate(gate: PresenceGate, trials: Trials) -> None:
    """Fit the score as a calibrated probability, at even odds of presence.

    When fine-tuning, the prior is the gate as it was, so that a few episodes cannot undo it.
    """
    evidence, present, fitted = trials.evidence, trials.present.float(), bool(gate.mean.any())
    if present.all():
        log.warning("Every picture holds every class, so the presence gate cannot learn what absence looks like.")
        if fitted:
            return
    if not fitted:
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


@torch.no_grad()
def balance_gate(gate: PresenceGate, trials: Trials) -> float:
    """Offset the log odds until the hardest trials have as many misses as false alarms. Returns the offset.

    A fitted gate misses more than it invents, since a thing can look wholly unlike its one shot.
    """
    logits, present = gate.logit(trials.evidence[trials.hardest]), trials.present[trials.hardest]
    offsets = torch.linspace(-1, 1, 41, device=logits.device)
    surplus = ((logits + offsets[:, None] >= 0).sum(1) - present.sum()).abs()  # false alarms less misses
    offset = offsets[(surplus + OFFSET_COST * offsets**2).argmin()]
    gate.direct.bias.add_(offset)
    return offset.item()

"""The papers' heads learn, by their own optimisers, to mark what the shot shows."""

import pytest

torch = pytest.importorskip("torch")

from fsseg.io.datasets import Dataset  # noqa: E402
from fsseg.models.presets import build_model, preset_config  # noqa: E402
from fsseg.train.recipes import recipe_for  # noqa: E402
from fsseg.train.stage import Batch  # noqa: E402

CLASSES, STEPS, GRID, CHANNELS = 6, 100, 5, 1536
LOOKS = torch.randn(1 + CLASSES, CHANNELS, generator=torch.Generator().manual_seed(0))


def pictures(classes):
    """Each holds its class on one side, and another on the other. As a ResNet's, the features share a large mean."""
    others = 1 + (classes - 1 + torch.randint(1, CLASSES, classes.shape)) % CLASSES
    left = torch.rand(len(classes)) < 0.5
    labels = torch.zeros(len(classes), GRID, GRID, dtype=torch.long)
    labels[:, 1:, :2] = torch.where(left, classes, others)[:, None, None]
    labels[:, 1:, 3:] = torch.where(left, others, classes)[:, None, None]
    middle = 0.3 + 0.05 * (LOOKS[labels] + torch.randn(*labels.shape, CHANNELS)).permute(0, 3, 1, 2)
    labels = labels.repeat_interleave(2, 1).repeat_interleave(2, 2)
    inside = labels == classes[:, None, None]
    return {"middle": middle}, torch.stack([inside, ~inside], dim=1).float(), labels


def episodes(count):
    classes = 1 + torch.randint(CLASSES, (count,))
    shots, masks, labels = pictures(classes)
    support = {"middle": shots["middle"][:, None]}
    return Batch(support, masks[:, None], labels[:, None], *pictures(classes), classes)


@pytest.mark.parametrize(
    ("preset", "changes"), [("pcnet-r50", {"prior": False, "base_learner": False}), ("iprnet-r50", {})]
)
def test_sgd_teaches_a_head_to_mark_the_shot_s_class_alone(preset, changes):
    """To mark both things, as a head that ignores the shot does, scores a half."""
    torch.manual_seed(0)
    model = build_model(
        preset_config(preset, size=33, width=32, classes=tuple(range(1, CLASSES + 1)), **changes), False
    )
    (stage,) = recipe_for(model.train(), Dataset({}, [])).stages
    optimizer = stage.optimizer()
    for _ in range(STEPS):
        optimizer.zero_grad()
        sum(stage.losses(episodes(4)).values()).backward()
        optimizer.step()
    batch = episodes(32)
    marked = model.eval().query(batch.query, model.support(batch.support, batch.support_masks))["logits"] > 0
    truth = batch.query_masks[:, 0] > 0
    assert (marked & truth).sum() / (marked | truth).sum() > 0.7

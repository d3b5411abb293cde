"""The papers' equations, against values worked out by hand or in NumPy."""

from math import exp, log, sqrt

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from fsseg.models.blocks import Resample, weighted_mean  # noqa: E402
from fsseg.models.conditioning import MEASURED_BATCHES, Standardise  # noqa: E402
from fsseg.models.lite_concept import ridge_direction, summarise  # noqa: E402
from fsseg.models.presets import build_model, preset_config, without_modules  # noqa: E402
from fsseg.models.pspnet import PSPNet  # noqa: E402
from fsseg.train import losses, recipes  # noqa: E402
from fsseg.train.stage import Batch  # noqa: E402

tensor, functional = torch.tensor, torch.nn.functional
# Three pixels: object, background and ignored, with probabilities of 3/4, 1/2 and nearly 1.
LOGITS, MASKS = tensor([[[log(3), 0, 9]]]), tensor([[[[1.0, 0, 0]], [[0, 1, 0]]]])


def near(value):
    return pytest.approx(value, rel=1e-3, abs=1e-6)


def small(preset, *off):
    torch.manual_seed(0)
    config = preset_config(preset, size=33, width=8, classes=(2, 5, 7))
    return build_model(without_modules(config, off), pretrained=False).requires_grad_(False)


@pytest.fixture(scope="module")
def pcnet():
    return small("pcnet-r50")


@pytest.fixture(scope="module")
def iprnet():
    return small("iprnet-r50")


@pytest.fixture(scope="module")
def batch():
    """Two episodes of two shots on a 5 x 5 grid."""
    torch.manual_seed(1)
    classes = tensor([5, 2])
    labels = torch.where(torch.rand(2, 3, 10, 10) < 0.4, classes[:, None, None, None], 0)
    labels[..., 6:] = 0
    labels[..., 0, :] = 255
    masks = torch.stack([(labels > 0) & (labels < 255), labels == 0], dim=2).float()
    features = {"middle": torch.randn(2, 3, 1536, 5, 5), "deep": torch.randn(2, 3, 2048, 5, 5)}
    support, query = ({name: value[:, part] for name, value in features.items()} for part in (slice(2), 2))
    return Batch(support, masks[:, :2], labels[:, :2], query, masks[:, 2], labels[:, 2], classes)


def bce(logits, masks):
    probability, masks = 1 / (1 + np.exp(-logits.double().numpy())), masks.numpy()
    return -(masks[:, 0] * np.log(probability) + masks[:, 1] * np.log(1 - probability)).sum() / masks.sum()


def cosines(left, right):
    left, right = (np.asarray(each) / np.linalg.norm(each, axis=-1, keepdims=True) for each in (left, right))
    return left @ right.T


def test_masked_average_pooling():
    """PCNet's Eq. 1 and 12, and IPRNet's Eq. 2."""
    pooled = weighted_mean(tensor([[1.0, 2], [3, 6], [50, 50]]), tensor([[1.0, 3, 0], [0, 0, 0]]))
    assert pooled.tolist() == [[2.5, 5], [0, 0]]


def test_self_distillation_and_its_mean_over_shots():
    """Eq. 2 to 4: softened, the first shot is (3/4, 1/4) and the query (1/4, 3/4). The second is the query."""
    support, query = tensor([[[5 * log(3), 0], [0, 5 * log(3)]]]), tensor([[0, 5 * log(3)]])
    per_channel = (0.5 * log(0.5 / 0.75) + 0.5 * log(0.5 / 0.25)) / 2
    assert losses.self_distillation(support[:, :1], query).item() == near(per_channel)
    assert losses.self_distillation(support, query).item() == near(per_channel / 2)


def test_the_decoder_is_guided_by_the_shots_mean_prototype_and_the_prior(pcnet, batch):
    """Eq. 5, with BAM's prior mask."""
    seen, masks = [], torch.zeros(2, 2, 2, 10, 10)
    masks[:, 0, 0] = 1  # the second view is a counter-example
    with pcnet.decoder.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
        pcnet.query(batch.query, pcnet.support(batch.support, masks))
    weight = pcnet.project_support[0][0].weight[:, :, 0, 0].numpy() / sqrt(1.01)  # an unmeasured variance, floored
    prototype = (weight @ batch.support["middle"][1, 0].flatten(1).numpy()).clip(0).mean(1)
    best = cosines(batch.query["deep"][1].flatten(1).T.numpy(), batch.support["deep"][1, 0].flatten(1).T.numpy()).max(1)
    np.testing.assert_allclose(seen[0][1, 8:16, 3, 1], prototype, rtol=0.02)  # border cells weigh a little less
    np.testing.assert_allclose(seen[0][1, 16].flatten(), (best - best.min()) / np.ptp(best), atol=1e-3)


def test_cross_entropies():
    """PCNet's Eq. 6, 11 and 14, and IPRNet's Eq. 5 and 6."""
    assert losses.cross_entropy(LOGITS, MASKS).item() == near((log(4 / 3) + log(2)) / 2)
    assert losses.one_sided_cross_entropy(LOGITS, MASKS, 0).item() == near(log(4 / 3))
    assert losses.one_sided_cross_entropy(LOGITS, MASKS, 1).item() == near(log(2))
    assert losses.soft_iou(LOGITS, MASKS).item() == near(1 - 0.75 / 1.5)


@pytest.fixture
def constant_base():
    """PCNet whose base learner sees background, and classes 2, 5 and 7, at 50%, 30%, 18% and 2% everywhere."""
    model = small("pcnet-r50")
    model.base_learner.head[-1].weight.zero_()
    model.base_learner.head[-1].bias.copy_(tensor([0.5, 0.3, 0.18, 0.02]).log())
    model.ensemble.weight.copy_(tensor([0.5, 2.0]).view(1, 2, 1, 1))
    return model


@pytest.mark.parametrize("grid", [2, 5, 12])
def test_the_base_learner_is_pspnet(grid):
    """Pool, enlarge, join and convolve, in that order."""
    torch.manual_seed(0)
    net, deep = PSPNet(16, 8, grid, 3).eval().requires_grad_(False), torch.randn(2, 16, grid, grid)
    pooled = [
        level[1](functional.adaptive_avg_pool2d(deep, bins))
        for level, bins in zip(net.pyramid, (1, 2, 3, 6), strict=True)
    ]
    enlarged = [functional.interpolate(each, grid, mode="bilinear", align_corners=True) for each in pooled]
    conv, norm, relu = net.head[0]
    fused = relu(norm(functional.conv2d(torch.cat([deep, *enlarged], dim=1), conv.weight, padding=1)))
    np.testing.assert_allclose(net(deep), net.head[1:](fused), atol=1e-6)


def test_the_base_learner_s_loss(constant_base, batch):
    """Eq. 7 and 8."""
    counts = {
        probability: (batch.query_labels == label).sum().item()
        for label, probability in ((0, 0.5), (2, 0.3), (5, 0.18))
    }
    expected = -sum(count * log(probability) for probability, count in counts.items()) / sum(counts.values())
    assert recipes.base_learner_losses(constant_base, batch)["base"].item() == near(expected)


def test_base_classes_join_the_background_unless_they_are_the_taught_thing(constant_base, batch):
    """Eq. 9 and 10."""
    for base_class, base_share in ((tensor([1, 1]), 0.32), (None, 0.02)):
        outputs = constant_base.query(
            batch.query, constant_base.support(batch.support, batch.support_masks, base_class)
        )
        probability = outputs["rough_logits"].sigmoid()
        expected = probability / (0.5 * (1 - probability) + 2 * base_share)
        np.testing.assert_allclose(outputs["merged_logits"].exp(), expected, rtol=1e-3)


def test_in_training_the_base_learner_answers_as_if_the_episode_s_class_were_new(constant_base, batch):
    """Without class 5, the other shares are of 82%; without class 2, of 70%."""
    base = constant_base.as_if_novel(batch.query, tensor([1, 0]))["base"][:, :, 2, 2]
    assert base[0, [0, 2]].tolist() == near([0.3 / 0.82, 0.02 / 0.82])
    assert base[1, [1, 2]].tolist() == near([0.18 / 0.7, 0.02 / 0.7])


def test_features_are_standardised_by_the_first_batches_and_never_by_their_own():
    """The channels' means are 3 and -10, and their variances 4 and 100. A hundredth of their mean, 52, is added."""
    torch.manual_seed(0)
    standardise, probe = Standardise(2), tensor([5.0, 10]).view(1, 2, 1, 1)
    for shift in [0] * MEASURED_BATCHES + [1000]:
        standardise(torch.randn(8, 2, 20, 20) * tensor([2, 10]).view(2, 1, 1) + tensor([3, -10]).view(2, 1, 1) + shift)
    for training in (True, False):
        assert standardise.train(training)(probe).flatten().tolist() == pytest.approx(
            [2 / sqrt(4.52), 20 / sqrt(100.52)], rel=0.01
        )


def test_the_ensemble_starts_as_the_decoder_alone(pcnet):
    assert pcnet.suppress_base(tensor([[[1.5]]]), tensor([[[0.9]]])).item() == near(1.5)


def test_the_self_support_prediction(pcnet):
    """Eq. 12 and 13: the query's own prototypes are (1, 0) and (0, 1), so the teacher lies along (2, 1)."""
    logits = pcnet.match_own_prototypes(tensor([[[1.0, 0], [0, 1]]]), tensor([[30.0, -30]]), tensor([[1.0, 1]]))
    assert logits[0].tolist() == near([10 * 2 / sqrt(5), 10 * (1 / sqrt(5) - 1)])
    assert logits.sigmoid()[0, 1].item() == near(exp(10 / sqrt(5)) / (exp(10 / sqrt(5)) + exp(10)))


@pytest.mark.parametrize(
    ("off", "summed"),
    [
        ((), ("final_logits", "merged_logits")),
        (("fusion",), ("final_logits",)),
        (("self-support",), ("merged_logits",)),
    ],
)
def test_what_decides_pcnet_s_mask(batch, off, summed):
    model = small("pcnet-r50", *off)
    outputs = model.query(batch.query, model.support(batch.support, batch.support_masks))
    np.testing.assert_allclose(outputs["logits"], model.to_masks(sum(outputs[name] for name in summed)), atol=1e-5)


def test_pcnet_s_total(pcnet, batch):
    """Eq. 15."""
    query = pcnet.as_if_novel(batch.query, tensor([1, 0]))
    outputs = pcnet.query(query, pcnet.support(batch.support, batch.support_masks, tensor([1, 0])))
    truth = weighted_mean(outputs["tokens"], pcnet.to_grid(batch.query_masks[:, :1]).flatten(2))[:, 0]
    distillation = losses.self_distillation(pcnet.shot_prototypes(batch.support, batch.support_masks), truth)
    assert {name: term.item() for name, term in recipes.pcnet_losses(pcnet, batch).items()} == {
        "distillation": near(50 * distillation.item()),
        "rough": near(bce(pcnet.to_masks(outputs["rough_logits"]), batch.query_masks)),
        "background": near(bce(pcnet.to_masks(outputs["merged_logits"]), batch.query_masks)),
        "final": near(0.4 * bce(pcnet.to_masks(outputs["final_logits"]), batch.query_masks)),
    }


def test_the_relation_loss():
    """IPRNet's Eq. 3 and 4. Background is (1, 0) and (0, 1), class 3 is (1, 1), and class 8 is (-1, 0)."""
    tokens = tensor([[[2.0, 0], [2, 0], [0, 2], [9, -9]], [[0, 1], [0, 3], [-1, 0], [-1, 0]]])
    labels = tensor([[0, 3, 3, 255], [0, 0, 8, 8]])
    pairs = [sqrt(0.5), sqrt(0.5), -1, 0, -sqrt(0.5)]
    assert losses.prototype_relation(tokens, labels).item() == near(sum(pairs) / 5)
    assert losses.prototype_relation(tokens, labels * 0).item() == 0


@pytest.mark.parametrize("training", [False, True])
def test_iprnet_s_similarity_maps(batch, training):
    model, seen = small("iprnet-r50").train(training), []
    concept = model.support(batch.support, batch.support_masks)
    with model.multi_scale.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
        model.query(batch.query, concept)
    projected = model.project(model.standardise.eval()(batch.query["middle"]))
    expected = cosines(concept["prototypes"][0].numpy(), projected[0].flatten(1).T.numpy())
    np.testing.assert_allclose(seen[0][0, 16:].flatten(1), expected, atol=1e-5)


def test_iprnet_s_total(iprnet, batch):
    """Eq. 1 and 7."""
    outputs, masks = (
        iprnet.query(batch.query, iprnet.support(batch.support, batch.support_masks)),
        batch.query_masks,
    )
    sides, scales = iprnet.to_masks(outputs["side_logits"]), iprnet.to_masks(outputs["scale_logits"])
    apart = sum(bce(sides[:, side], masks * torch.eye(2)[side, :, None, None]) for side in (0, 1))
    labels = batch.support_labels[..., ::2, ::2].reshape(4, 25)
    relation = losses.prototype_relation(iprnet.view_tokens(batch.support).flatten(0, 1), labels)
    assert {name: term.item() for name, term in recipes.iprnet_losses(iprnet, batch).items()} == {
        "relation": near(0.4 * relation.item()),
        "scales": near(0.2 * np.mean([bce(scales[:, level], masks) for level in range(4)])),
        "prediction": near(0.4 * (0.15 * apart + 0.7 * bce(outputs["logits"], masks))),
    }


@pytest.mark.parametrize(
    ("preset", "module"),
    [("pcnet-r50", name) for name in ("prior", "self-distillation", "base-learner", "ensemble", "self-support")]
    + [("iprnet-r50", name) for name in ("relation-loss", "similarity-maps", "multi-scale", "respective-classifiers")],
)
def test_each_switch_changes_the_loss(pcnet, iprnet, batch, preset, module):
    whole, losses_of = (pcnet, recipes.pcnet_losses) if preset == "pcnet-r50" else (iprnet, recipes.iprnet_losses)
    reduced = sum(losses_of(small(preset, module), batch).values())
    assert reduced.isfinite()
    assert reduced != sum(losses_of(whole, batch).values())


def test_a_resnet_s_cells_land_on_their_own_pixels():
    to_masks, _ = Resample.between(5, 10, 33, corner_aligned=True)
    columns = to_masks(8 * torch.arange(5.0).expand(5, 5))[0]
    assert columns.tolist() == near([3.3 * (cell + 0.5) - 0.5 for cell in range(10)])


def test_conjugate_gradient_solves_the_ridge_regression():
    rng = np.random.default_rng(0)
    tokens, weights, difference = rng.normal(0.1, 0.2, (50, 12)), rng.random(50), rng.normal(size=12)
    expected = np.linalg.solve(np.cov(tokens.T, aweights=weights, bias=True) + 0.01 * np.eye(12), difference)
    solved = ridge_direction(
        tensor(tokens)[None, None],
        tensor(weights)[None, None, None],
        tensor(difference)[None, None, None],
        tensor(0.01),
    )
    np.testing.assert_allclose(solved.flatten(), expected, rtol=0.01, atol=0.02)


def test_the_ridge_direction_does_not_depend_on_rounding():
    """A few strong directions, as in real tokens, make the textbook recurrence lose its way in FP32."""
    rng = np.random.default_rng(0)
    spreads = np.concatenate([[0.7, 0.4], np.geomspace(0.1, 0.01, 62)])
    inputs = rng.normal(size=(1, 1, 500, 64)) * spreads, np.ones((1, 1, 1, 500)), spreads[None, None, None], 0.003
    single, double = (
        ridge_direction(*(tensor(each, dtype=dtype) for each in inputs)) for dtype in (torch.float32, torch.float64)
    )
    assert (single - double).norm() < 1e-5 * double.norm()


def test_the_kept_tokens_cover_the_weighted_ones_and_no_others():
    tokens = torch.eye(3)[[0, 0, 2, 1, 1]][None]
    np.testing.assert_allclose(
        summarise(tokens, tensor([[1.0, 1, 0, 1, 1]]), 2, row=5)[0], [[1, 0, 0], [0, 1, 0]], atol=1e-6
    )

"""Each method's losses against a slow version that is written from its source and shares no code with it."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, stats
from torch.nn import functional

from fewseg.imaging.classes import IGNORE
from fewseg.trainers import workers
from fewseg.trainers.data.sampler import Batch
from fewseg.trainers.losses import pseudo_label_loss, segmentation_loss, self_training_loss
from fewseg.trainers.methods import METHODS, Kit
from fewseg.trainers.methods.parts.cutmix import boxes, neighbours
from fewseg.trainers.networks import Frame, build_network
from fewseg.trainers.networks.unet import UNetOptions

CLASSES = 3


def dice(p, y, kept=None):
    kept = y != IGNORE if kept is None else kept & (y != IGNORE)
    losses = []
    for c in range(CLASSES):
        score, truth = p[:, c][kept], (y == c)[kept].float()
        losses.append(1 - (2 * (score * truth).sum() + 1e-5) / ((score**2).sum() + (truth**2).sum() + 1e-5))
    return sum(losses) / CLASSES


def ce(p, y, kept=None):
    y = y if kept is None else torch.where(kept, y, IGNORE)
    return functional.nll_loss(p.log(), y.long(), ignore_index=IGNORE)


def sup(p, y, kept=None):
    return (ce(p, y, kept) + dice(p, y, kept)) / 2


class Trial:
    """One method on one batch, with what it drew and what it showed its student."""

    def __init__(self, monkeypatch, name, patch, count=4, **options):
        torch.manual_seed(0)
        frame = Frame(2, CLASSES, patch)

        def network(**changes):
            # Instance norm, so that a pass on its own equals its part of a joint pass.
            built = build_network(UNetOptions(width=4, norm="instance", dropout=0).model_copy(update=changes), frame)
            with torch.no_grad():  # Confident in places, and of every class.
                for parameter in built.head.parameters():
                    parameter.normal_(0, 1.5 if len(patch) == 3 else 0.5).sub_(parameter.mean(-1, keepdim=True))
            return built

        kind = METHODS[name]
        self.method = kind(kind.Options(name=name, **options), Kit(frame, network, torch.tensor(0.6)))
        self.method.teacher.load_state_dict(network().state_dict())
        self.x, self.clean, self.u, self.again = torch.rand(4, count, 2, *patch)
        self.y, self.drafts = torch.randint(CLASSES, (2, count, *patch), dtype=torch.uint8)
        self.y[:, :2] = IGNORE
        self.batch = Batch(self.x, self.y, self.u, self.clean, self.drafts, lambda images: self.again)
        self.draws, self.shown = [], []
        for draw in ("uniform", "normal"):
            monkeypatch.setattr(workers, draw, self._recording(getattr(workers, draw)))
        self.method.student.register_forward_pre_hook(lambda _, images: self.shown.append(images[0]))

    def _recording(self, draw):
        def recorded(*args, **kwargs):
            self.draws.append(draw(*args, **kwargs))
            return self.draws[-1]

        return recorded

    def run(self, phase="losses"):
        self.terms = getattr(self.method, phase)(self.batch)
        return self

    def p(self, images):
        return self.method.student(images).softmax(1)

    def q(self, images):
        return self.method.teacher(images).softmax(1)

    def r(self, images):
        return self.method.rival(images).softmax(1)

    def expect(self, **naive):
        """Equal values, and equal gradients: a target that should be detached must be."""
        assert self.terms.keys() == naive.keys()
        trained = [parameter for parameter in self.method.parameters() if parameter.requires_grad]
        for name, value in naive.items():
            assert self.terms[name].item() == pytest.approx(value.item(), rel=2e-4), name
            ours, theirs = (
                torch.cat(
                    [part.flatten() for part in torch.autograd.grad(term, trained, None, True, materialize_grads=True)]
                )
                for term in (self.terms[name], value)
            )
            assert ours.norm() > 1e-4, f"{name} trains nothing"
            assert (ours - theirs).norm() < 0.02 * theirs.norm(), name


@pytest.fixture(params=[(32, 16), (16, 8, 8)], ids=["2d", "3d"])
def trial(request, monkeypatch):
    return lambda name, **options: Trial(monkeypatch, name, **{"patch": request.param} | options)


def blends(t):
    """Equations 4 and 6 of the PICT paper: for each pair, the student's prediction and its target."""
    for pair, draw in enumerate(t.draws[0].flatten().tolist()):
        level = (math.floor(draw * 4096) + 0.5) / 4096  # Weights come from a table of quantiles.
        mu, i, j = float(stats.beta.ppf(level, 0.2, 0.2)), [2 * pair], [2 * pair + 1]
        yield t.p(mu * t.u[i] + (1 - mu) * t.u[j]), mu * t.q(t.clean[i]) + (1 - mu) * t.q(t.clean[j])


def interpolation(t):
    """Equation 5."""
    errors = [((p - target) ** 2).mean() for p, target in blends(t)]
    return sum(errors) / len(errors)


def crossed(t, loss, seen=None):
    seen = t.u if seen is None else seen
    return {
        "supervised": sup(t.p(t.x), t.y) + sup(t.r(t.x), t.y),
        "cross": loss(t.p(t.u), t.r(seen).argmax(1)) + loss(t.r(t.u), t.p(seen).argmax(1)),
    }


def noisy(t, draw):
    return t.q(t.clean + (0.1 * draw).clamp(-0.2, 0.2))


def only_box(mask):
    """The sides of the one box that `mask` is, or None if it is empty."""
    if not mask.any():
        return None
    (box,) = ndimage.find_objects(mask.int().numpy())
    assert mask[box].all()
    return tuple(mask[box].shape)


def test_supervised(trial):
    t = trial("supervised").run()
    t.expect(supervised=sup(t.p(t.x), t.y))


def test_relabel(trial):
    t = trial("relabel").run()
    p, truth = t.p(t.u), functional.one_hot(t.drafts.long(), CLASSES).movedim(-1, 1)
    floor = truth[:, 1:].sum() / (CLASSES - 1) / 2 + truth.sum() / 1000
    sizes = [((p[:, c] ** 2).sum() + truth[:, c].sum() + floor).item() for c in range(CLASSES)]
    brier = sum(((p[:, c] - truth[:, c]) ** 2).sum() / sizes[c] for c in range(CLASSES)) / CLASSES
    t.expect(supervised=sup(t.p(t.x), t.y), pseudo=(ce(p, t.drafts) + brier) / 2)


def test_self_training_draws_a_prediction_to_the_labels_frequency_and_no_further():
    labels = (torch.arange(100) < 30).view(1, 10, 10).byte()
    slopes = []
    for loss in (self_training_loss, segmentation_loss):
        logits = torch.tensor([0.7, 0.3]).log().requires_grad_()
        loss(logits.view(1, 2, 1, 1).expand(1, 2, 10, 10), labels).backward()
        slopes.append(logits.grad[1].item())
    assert slopes[0] == pytest.approx(0, abs=1e-6) and slopes[1] < -0.005


def test_ict(trial):
    t = trial("ict").run()
    t.expect(supervised=sup(t.p(t.x), t.y), consistency=interpolation(t))


def test_ict_can_weigh_each_class_by_its_size(trial):
    t = trial("ict", consistency_loss="tempered").run()
    p, q = (torch.cat(part) for part in zip(*blends(t), strict=True))
    errors, sizes, targets = (part.transpose(0, 1).flatten(1).sum(1) for part in ((p - q) ** 2, p**2 + q**2, q**2))
    floor = targets[1:].mean() / 2 + 0.003 * targets.sum()
    t.expect(supervised=sup(t.p(t.x), t.y), consistency=(errors / (sizes + floor)).mean())


def test_a_teacher_that_finds_nothing_is_followed_in_a_small_patch_but_not_in_a_whole_scan():
    def pull(coverage):
        logits = torch.zeros(1, 2, 32, 32)
        logits[:, 0] = 9
        logits[:, 0, :3, :3] = 0
        pseudo_label_loss(logits.requires_grad_(), torch.zeros(1, 32, 32), "tempered", coverage).backward()
        return logits.grad[0, 1, 0, 0]

    assert pull(0.05) > 20 * pull(1) > 0


@pytest.mark.parametrize(("kind", "loss"), [("dice", dice), ("ce", ce), ("both", sup)])
def test_pict(trial, kind, loss):
    t = trial("pict", pseudo_loss=kind).run()
    t.expect(supervised=sup(t.p(t.x), t.y), consistency=interpolation(t), pseudo=loss(t.p(t.u), t.q(t.clean).argmax(1)))


def test_pict_balances_its_terms_by_their_running_means(trial):
    t, means = trial("pict", balance=True), torch.zeros(2)
    for _ in range(3):
        t.draws.clear()
        t.run()
        terms = torch.stack([interpolation(t), dice(t.p(t.u), t.q(t.clean).argmax(1))])
        means = 0.99 * means + 0.01 * terms.detach()
        consistency, pseudo = terms * means.mean() / means
        t.expect(supervised=sup(t.p(t.x), t.y), consistency=consistency, pseudo=pseudo)
        t.u.copy_(torch.rand_like(t.u))


def test_cps(trial):
    t = trial("cps").run()
    t.expect(**crossed(t, ce))
    assert not torch.allclose(t.p(t.x), t.r(t.x), atol=0.1)


def test_cps_can_label_the_clean_view(trial):
    t = trial("cps", clean_view=True, cross_loss="dice").run()
    t.expect(**crossed(t, dice, t.clean))


def test_cross_teaching(trial):
    t = trial("cross-teaching", rival="vnet", rival_width=4).run()
    t.expect(**crossed(t, dice))


def test_cpict(trial):
    t = trial("cpict").run()
    t.expect(**crossed(t, ce), consistency=interpolation(t))


def test_mean_teacher(trial):
    t = trial("mean-teacher", noise=0.1).run()
    t.expect(supervised=sup(t.p(t.x), t.y), consistency=((t.p(t.u) - noisy(t, t.draws[0])) ** 2).mean())


def test_uamt(trial):
    t = trial("uamt", noise=0.1).run()
    target, *passes = (noisy(t, draw) for draw in t.draws)
    mean = sum(passes) / 8
    mask = -(mean * mean.log()).sum(1, keepdim=True) < (0.75 + 0.25 * math.exp(-5 * 0.4**2)) * math.log(2)
    assert 0.05 < mask.float().mean() < 0.95
    t.expect(supervised=sup(t.p(t.x), t.y), consistency=(mask * (t.p(t.u) - target) ** 2).sum() / (2 * mask.sum()))


def test_uamt_drops_out_in_its_uncertainty_passes_alone(trial):
    t = trial("uamt", noise=0)
    for layer in t.method.teacher.modules():
        if isinstance(layer, torch.nn.Dropout):
            layer.p = 0.5
    assert not torch.equal(t.method.entropy(t.clean), t.method.entropy(t.clean))
    assert torch.equal(t.q(t.clean), t.q(t.clean))


@pytest.mark.parametrize("patch", [(64, 16), (64, 4, 4)])
def test_urpc(monkeypatch, patch):
    t = Trial(monkeypatch, "urpc", patch).run()
    student, (factors, shares, chances) = t.method.student, (torch.cat(t.draws[i : i + 2]) for i in (0, 2, 4))
    eighth, quarter, half, full = student.decode(student.encode(torch.cat([t.x, t.u])))
    kept = [
        attention < (0.7 + 0.2 * share) * attention.max()
        for attention, share in zip(quarter.mean(1, keepdim=True), shares, strict=True)
    ]
    perturbed = half * (0.7 + 0.6 * factors), quarter * torch.stack(kept), eighth * (chances < 0.5) / 0.5
    extra = [functional.interpolate(head(x), patch) for head, x in zip(t.method.heads, perturbed, strict=True)]
    heads = [logits.softmax(1) for logits in (student.head(full), *extra)]
    mean, consistency = sum(p[4:] for p in heads) / 4, 0
    for p in heads:
        divergence = (mean * (mean / p[4:]).log()).sum(1, keepdim=True)
        weight = (-divergence).exp()
        consistency += ((p[4:] - mean) ** 2 * weight).mean() / weight.mean() + divergence.mean()
    t.expect(supervised=sum(sup(p[:4], t.y) for p in heads) / 4, consistency=consistency / 4)


def test_unimatch(trial):
    t = trial("unimatch", threshold=0.7).run()
    student, partners = t.method.student, [1, 0, 3, 2]
    confidence, labels = t.p(t.clean).max(1)
    assert 0.05 < (confidence >= 0.7).float().mean() < 0.95
    dropped = [x * (draw < 0.5) / 0.5 for x, draw in zip(student.encode(t.clean), t.draws, strict=False)]
    features = dice(student.head(student.decode(dropped)[-1]).softmax(1), labels, confidence >= 0.7)
    strong, pasted = 0, []
    for view, source in zip(t.shown[0].chunk(2), (t.u, t.again), strict=True):
        box = (view != source).any(1)
        assert torch.equal(view, torch.where(box[:, None], source[partners], source))
        pasted += [math.prod(sides) / box[0].numel() for sides in map(only_box, box) if sides]
        target, sure = (torch.where(box, maps[partners], maps) for maps in (labels, confidence))
        strong += dice(t.p(view), target, sure >= 0.7)
    assert 0 < len(pasted) < 8 and max(pasted) <= 0.4
    t.expect(supervised=sup(t.p(t.x), t.y), strong=strong / 4, features=features / 2)


def test_bcp(trial):
    t = trial("bcp").run()
    mixed, pseudo = t.shown[0], t.q(t.clean).argmax(1)
    known = (mixed == t.x).all(1)
    assert torch.equal(mixed, torch.where(known[:, None], t.x, t.u))
    assert {only_box(box) for box in [*known[::2], *~known[1::2]]} == {tuple(2 * side // 3 for side in t.y.shape[1:])}
    ways = [0, 2], [1, 3]
    t.expect(
        supervised=sum(sup(t.p(mixed[way]), t.y[way], known[way]) for way in ways),
        pseudo=sum(sup(t.p(mixed[way]), pseudo[way], ~known[way]) for way in ways),
    )


def test_bcp_first_pastes_labelled_into_labelled(trial):
    t = trial("bcp").run("supervised")
    mixed, partners = t.shown[0], [1, 0, 3, 2]
    box = (mixed == t.x[partners]).all(1)
    assert all(map(only_box, box))
    t.expect(supervised=sup(t.p(mixed), t.y[partners], box) + sup(t.p(mixed), t.y, ~box))


@pytest.mark.parametrize("name", METHODS)
@pytest.mark.parametrize("count", [1, 3])
def test_an_odd_labelled_batch_trains(monkeypatch, name, count):
    t = Trial(monkeypatch, name, (16, 16), **({"rival": "vnet"} if name == "cross-teaching" else {}))
    even = count + 1
    t.batch = Batch(t.x[:count], t.y[:count], t.u[:even], t.clean[:even], t.drafts[:even], lambda images: images)
    for phase in ("supervised", "losses"):
        assert sum(t.run(phase).terms.values()).isfinite()


@given(st.lists(st.tuples(st.integers(1, 12), st.floats(0, 1.5, width=32)), min_size=2, max_size=3))
def test_a_box_has_its_sides_and_lies_inside(axes):
    patch, shares = zip(*axes, strict=True)
    shares = torch.tensor([shares] * 8)
    sides = tuple((shares[0].clamp(max=1) * torch.tensor(patch)).int().tolist())
    assert {only_box(mask) for mask in boxes(shares, patch)} == {sides if all(sides) else None}


def test_neighbours_stay_within_their_pair():
    assert neighbours(torch.arange(5)).tolist() == [1, 0, 3, 2, 4]

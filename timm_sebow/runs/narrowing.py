"""How narrow an inherited tree may be, and how early its images may leave, before it loses what its mother knows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from ..files import read_json, write_json
from ..heads.calibration import best_inverse_temperature, brier
from ..heads.exits import choose_margins, standard_error, with_exits
from ..heads.probes import Fitted
from ..models.solver import lead
from ..models.spec import TreeSpec
from ..mothers.copied import WORK, Copy
from ..mothers.inheritance import hand_back, inherit
from ..progress import say
from ..topology import Node, Topology
from ..training.loop import Curve
from ..training.recipes import MANY_IMAGES
from ..training.tasks import TreeTask
from ..wiring.transfer import transfer
from .calibration import held_out_rows, keeping_exits
from .inheriting import mother_of, probed, sample, start_from_mother
from .plan import describe_learners
from .state import Run

# The shares of the mother's MACs that a path is narrowed to, in turn, until the mean path needs no more than `AIM`.
STEPS = (0.6, WORK)
AIM = 0.5
# With few images, training does not win back more than this: 1.3 times as many errors as the mother, and half a point.
MORE_ERRORS, MORE_POINTS = 1.3, 0.005
# What exits may add to the Brier score. It is about a third of a point of accuracy.
SLACK = 0.005
# In standard errors on validation: what fine-tuning must gain over the probes, and what narrowing may lose to them. It
# may lose twice that to the fine-tuned mother.
DOUBT = 1.0
WHOLE_PHASE = "fine-tuned whole"


@dataclass(frozen=True)
class Candidate:
    """A chain with every exit, and the `margins` of those that hold. `macs` is its mean with them.

    `errors` [n] is the Brier score of its last solver on each validation image.
    """

    spec: TreeSpec
    tree: Any
    errors: Tensor
    accuracy: float
    margins: dict[Node, float]
    macs: float


def narrow_gradually(run: Run) -> None:
    """Begin with the whole mother and its probes. End it early if that is a gain, or else try to cut it."""
    trainer, given = run.trainer, run.trainer.teacher
    run.job.metrics.update(curves=[], narrowing=[])
    mother, spec = mother_of(run), _chain(run, 1)
    _, probes = start_from_mother(run, tree := _create(run, spec), mother)
    whole = _judged(run, spec, tree, None if run.mother else probes)
    _record(run, "The whole mother", whole, [], True)

    short = _shortened(run, mother, probes[-1]) if whole.macs > _aim(run) else None
    best = short or _cut_gradually(run, whole, mother, probes[-1])
    run.spec, run.model, trainer.teacher = best.spec, keeping_exits(best.spec, best.tree, best.margins), given
    say(f"Learners: {describe_learners(run.model)}")


def _shortened(run: Run, mother: Any, whole: Fitted) -> Candidate | None:
    """It wins by where things are in the picture. Training on random crops undoes that, so it stays frozen."""
    spec, config = run.plan.spec, run.job.config
    begun = (run.trainer.checkpoints / f"{WHOLE_PHASE}.pt").exists()  # By a release that did not shorten.
    trains = begun or _has_many(run) or run.mother or run.plan.settings.get("teacher") or config.epochs
    if trains or config.sections or not (spec and (copy := spec.sketch().blueprint.copy.shortened())):
        return None
    _, probes = start_from_mother(run, tree := _create(run, spec := _shaped(spec, copy)), mother)
    ours, theirs = _errors(run, probes[-1]), _errors(run, whole)
    # It forgoes what fine-tuning the whole might gain, so a tie is not enough.
    wins = (theirs - ours).mean() > 2 * DOUBT * standard_error(theirs - ours)
    say(f"Without its last section: {_compared(ours, theirs)}{'' if wins else ' That is no clear gain.'}")
    if not wins:
        return None
    _record(run, "The short mother", short := _judged(run, spec, tree, probes), [], True)
    say("To fine-tune the whole mother in its place, which is slower and may be more accurate, give --epochs.")
    return short


def _cut_gradually(run: Run, whole: Candidate, mother: Any, probe: Fitted) -> Candidate:
    """Fine-tune the whole chain, and cut it as its own pupil while that holds."""
    best, many = whole, _has_many(run)
    own_teacher = run.trainer.teacher if run.plan.settings.get("teacher") else None
    hopeful = whole.macs > _aim(run) and (many or _can_recover(run, _cut(run, STEPS[0]), mother, probe))
    if not (hopeful or many or run.mother or run.job.config.epochs):
        say("With so few images the mother's weights stay as they are. To fine-tune them, give --epochs.")
    elif not run.mother:
        # A probe would hold the features back to what they are, so it does not teach here.
        transfer(whole.tree, tree := _create(run, whole.spec))
        if tuned := _trained(run, WHOLE_PHASE, whole.spec, tree, own_teacher, [(whole, -DOUBT)]):
            best, mother = tuned, hand_back(tree, mother.cpu(), {})
        elif not (many or own_teacher):
            # Only fine-tuning's gain can pay for a cut, and so few validation images would not show a small loss.
            hopeful = False

    teacher, rivals = own_teacher or TreeTask(best.tree).eval(), [(whole, DOUBT), (best, 2 * DOUBT)]
    for work in STEPS if hopeful else ():
        if best.macs <= _aim(run) or (spec := _cut(run, work)) == best.spec:
            break
        kept = inherit(tree := _create(run, spec), mother.cpu(), sample(run))
        tree.solvers.load_state_dict(best.tree.solvers.state_dict())
        if not (narrowed := _trained(run, f"cut to {work:.0%}", spec, tree, teacher, rivals)):
            break
        best, mother = narrowed, hand_back(tree, mother.cpu(), kept)
    return best


def _aim(run: Run) -> float:
    return AIM * run.job.metrics["probe"]["macs"]


def _has_many(run: Run) -> bool:
    return len(run.trainer.sets["train"]) >= MANY_IMAGES


def narrow_at_once(run: Run) -> None:
    """For a tree with branches: the usual width if training can make it good, else the whole. It is stored."""
    plan, path, accelerator = run.plan, run.job.folder.narrowing, run.trainer.accelerator
    if not (plan.narrowing and plan.spec):
        return
    if path.exists():
        work = read_json(path)["work"]
    elif _has_many(run):
        work = WORK
    else:
        whole = _probe(run, _chain(run, 1), mother := mother_of(run))
        work = WORK if _can_recover(run, _chain(run, WORK), mother, whole) else 1
    accelerator.wait_for_everyone()
    if accelerator.is_main_process:
        write_json(path, {"work": work})
    chain = _chain(run, work)
    size: dict[str, Any] = {"width": chain.width, "channels": chain.channels}
    run.plan = replace(plan, spec=replace(plan.spec, **size), supernet=plan.supernet and replace(plan.supernet, **size))
    say(f"Learners: {describe_learners(chain.sketch())}")


def _chain(run: Run, work: float) -> TreeSpec:
    spec: Any = run.plan.spec
    whole = spec.sketch().blueprint.copy
    return _shaped(spec, whole.narrowed(work=work) if work < 1 else whole)


def _cut(run: Run, work: float) -> TreeSpec:
    """Pixels go first, and then channels inside the sections, so that the whole chain's solvers still fit."""
    spec: Any = run.plan.spec
    return _shaped(spec, spec.sketch().blueprint.copy.shrunk().narrowed(work=work, inner=True))


def _shaped(spec: TreeSpec, copy: Copy) -> TreeSpec:
    channels = {name: list(each) for name, each in copy.channels}
    spec = replace(spec, width=list(copy.width()), cuts=list(copy.cuts), sections=None, channels=channels)
    spec = replace(spec, shrink_to=copy.shrink_to, grid=copy.grid)
    return with_exits(spec, Topology.chain(len(copy.cuts)))


def _create(run: Run, spec: TreeSpec) -> Any:
    run.seed("weights")
    return spec.create()


def _probe(run: Run, spec: TreeSpec, mother: Any) -> Fitted:
    return start_from_mother(run, _create(run, spec), mother)[1][-1]


def _errors(run: Run, probe: Fitted) -> Tensor:
    """No label has shaped these features yet, so every training image can judge them, where validation has a tenth."""
    return (probe.held_out.argmax(1) != probed(run)[1]).float()


def _compared(ours: Tensor, theirs: Tensor) -> str:
    return f"cross-validated {1 - ours.mean():.1%}, where the whole mother has {1 - theirs.mean():.1%}."


def _can_recover(run: Run, spec: TreeSpec, mother: Any, whole: Fitted) -> bool:
    narrowed, work = _probe(run, spec, mother), spec.sketch().blueprint.copy.work()
    ours, theirs = _errors(run, narrowed), _errors(run, whole)
    hopeful = bool(ours.mean() <= MORE_ERRORS * theirs.mean() + MORE_POINTS)
    verdict = "" if hopeful else " That is too much to win back."
    say(f"Cut to {work:.0%} and not yet trained: {_compared(ours, theirs)}{verdict}")
    return hopeful


def _trained(
    run: Run, phase: str, spec: TreeSpec, tree: Any, teacher: Any, rivals: Sequence[tuple[Candidate, float]]
) -> Candidate | None:
    """If it loses no more to each rival than that one's number of standard errors."""
    run.trainer.teacher = teacher
    curve = run.trainer.fit(phase, tree, run.plan.recipe)
    candidate = _judged(run, spec, tree)
    losses = ((candidate.errors - rival.errors, allowed) for rival, allowed in rivals)
    holds = all(lost.mean() <= allowed * standard_error(lost).clamp(min=SLACK) for lost, allowed in losses)
    _record(run, phase.capitalize(), candidate, curve, holds)
    return candidate if holds else None


def _record(run: Run, title: str, candidate: Candidate, curve: Curve, kept: bool) -> None:
    metrics = run.job.metrics
    figures = {"work": candidate.tree.blueprint.copy.work(), "macs": round(candidate.macs), "epochs": len(curve)}
    metrics["narrowing"].append(figures | {"accuracy": candidate.accuracy, "kept": kept})
    metrics["curves"] += [each | {"phase": "tree"} for each in curve] * kept
    say(
        f"{title}: validation {candidate.accuracy:.1%}, and with exits {candidate.macs / metrics['probe']['macs']:.0%} "
        f"of the mother's MACs. {'It is kept' if kept else 'It is not good enough, and is dropped'}."
    )


def _judged(run: Run, spec: TreeSpec, tree: Any, probes: list[Fitted] | None = None) -> Candidate:
    """If its solvers are still `probes`, their held-out answers on the training images help to set the exits."""
    over = run.trainer.over("validation", run.plan.recipe)
    tree.to(run.trainer.accelerator.device).eval()
    held = over.collect(lambda x, labels: {"output": tree.trace(x).solver_output, "labels": labels}, held_out_rows(run))
    output, labels, count = held["output"], held["labels"], len(held["labels"])
    accuracy = float((output[:, -1].argmax(1) == labels).float().mean())
    if probes:
        output = torch.cat([output, torch.stack([each.linear_held_out() for each in probes], 1)])
        labels = torch.cat([labels, probed(run)[1]])
    sharpness = best_inverse_temperature(output[:, -1], labels)
    errors = torch.stack([brier((sharpness * each).softmax(1), labels) for each in output.unbind(1)], 1)
    leads, macs = lead(output, output.shape[2]), [path.macs for path in spec.paths()]
    taken, budget = torch.full_like(labels, len(macs) - 1), int(_aim(run))
    margins = choose_margins(tree.topology, taken, leads, errors, macs, budget, SLACK)
    for solver, node in reversed(list(enumerate(tree.topology.solvers))):
        taken = taken.masked_fill(leads[:, solver] > margins.get(node, torch.inf), solver)
    mean = float(torch.tensor(macs).double()[taken].mean())
    return Candidate(spec, tree, errors[:count, -1], accuracy, margins, mean)

"""Runs a network on generated clouds to determine how to call it, and completes its card."""

import bisect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn

from pointproof.errors import InputError
from pointproof.networks.adapter import (
    ActivationRecorder,
    CallSignature,
    NetworkAdapter,
    OutputPath,
    UserNetwork,
    call_network,
    flatten_output,
)
from pointproof.networks.drop_ins.sampling_loops import find_sampling_loops, replace_sampling_loops
from pointproof.networks.model import to_network_layout
from pointproof.networks.outputs import are_probabilities, find_scores
from pointproof.networks.randomness import RandomSource, detect_random_sources, fork_host_rngs
from pointproof.networks.train_mode import TrainModeError, watch_train_mode
from pointproof.runtime import fork_seeded_rng, is_out_of_memory, use_eval_mode
from pointproof.specs.cards import ANY_POINT_COUNT, MAX_POINTS, MIN_POINTS, Card

# Tried in order, for a network that accepts only one point count, and whose card does not state it.
_COMMON_POINT_COUNTS = (1024, 2048, 512, 256, 128, 64, 2500, 4096, 8192)
_FLOAT_DTYPES = (torch.float32, torch.float64, torch.float16, torch.bfloat16)


@dataclass(frozen=True)
class ProbeResult:
    """The completed card, the adapted network, and warnings about what remained ambiguous."""

    card: Card
    adapter: NetworkAdapter
    random_sources: set[RandomSource]
    warnings: tuple[str, ...]


@dataclass(frozen=True)
class _Candidate:
    """A way to call `network` that succeeded, with `score_count` scores per cloud."""

    network: UserNetwork
    card: Card
    device: torch.device
    signature: CallSignature
    score_count: int = 0

    def call(self, clouds: Tensor) -> Any:
        """(B, N, C) → the network's unmodified output, always under the same seeds."""
        inputs = to_network_layout(clouds, self.card).to(self.device)
        with fork_seeded_rng(0, self.device), fork_host_rngs(0):
            return call_network(self.network, inputs, self.signature.dtype)

    def make_clouds(self, point_count: int | None = None) -> Tensor:
        """Return the smallest batch that the network accepts."""
        batch_size = 2 if self.signature.batch_sizes == "at-least-two" else 1
        return make_probe_clouds(self.card, batch_size, point_count or self.card.points)

    def compute_scores(self, clouds: Tensor) -> Tensor:
        scores = flatten_output(self.call(clouds))[self.signature.output_path]
        return scores.reshape(len(clouds), self.score_count).float()


def make_probe_clouds(card: Card, batch_size: int, point_count: int) -> Tensor:
    """Return seeded ellipsoids of shape (batch_size, point_count, 3 + channels)."""
    generator = torch.Generator().manual_seed(0)
    shape = batch_size, point_count, 3 + len(card.channels)
    clouds = torch.randn(shape, generator=generator, dtype=torch.float32, device="cpu")
    clouds[..., :3] /= clouds[..., :3].norm(dim=-1, keepdim=True)
    return clouds * (
        0.4 + 0.6 * torch.rand(batch_size, 1, shape[2], generator=generator, device="cpu").float()
    )


def list_probe_point_counts(card: Card) -> list[int]:
    """Return the card's `points`, its smallest count, and a larger count if it takes one."""
    min_points, max_points = card.point_count_range
    return list(dict.fromkeys([card.points, min_points, min(max_points, 2 * card.points)]))


@torch.inference_mode(False)
@torch.no_grad()
def probe_network(
    network: UserNetwork,
    card: Card,
    device: torch.device,
    *,
    infer_classes: bool = False,
    point_counts: Sequence[int] = (),
) -> ProbeResult:
    """Detect the layout, dtype, outputs, point range and randomness of a classifier.

    Args:
        infer_classes: Replace the card's `classes` with "0", "1", ... for the scores that are returned.
        point_counts: Further counts to try, if the card states none and the network rejects `points`.
    """
    with use_eval_mode(network), watch_train_mode(allow_dropout=card.random) as training_modules:
        candidate, warnings = _find_candidate(network, card, device, infer_classes, point_counts)
        candidate, output_warnings = _detect_output_kind(candidate)
        card = _narrow_point_range(candidate)
        candidate = replace(candidate, card=card)
        sources = _detect_randomness(candidate)
        # Some sampling loops draw a start index and discard it. The operator that replaces them does not.
        if sources == {"torch"} and not card.random:
            loops = find_sampling_loops(candidate.call, candidate.make_clouds())
            if fixed_start_loops := [loop for loop in loops if not loop.random_start]:
                with replace_sampling_loops(fixed_start_loops):
                    sources = _detect_randomness(candidate)
    if sources and training_modules and not card.random:
        raise TrainModeError(training_modules[0])
    if "private" in sources:
        warnings.append(f"{card.name} has its own random generator, so `seed` does not reproduce its results")
    update: dict[str, Any] = {"random": card.random or bool(sources)}
    if infer_classes:
        update["classes"] = tuple(map(str, range(max(candidate.score_count, 2))))
    adapter = NetworkAdapter(network, replace(candidate.signature, uses_host_rng="host" in sources))
    return ProbeResult(card.model_copy(update=update), adapter, sources, (*warnings, *output_warnings))


@torch.no_grad()
def probe_built_in(network: nn.Module, card: Card, device: torch.device) -> Card:
    """Complete the card of a built-in architecture, of which only the point range can be unknown."""
    if card.kind != "classifier" and card.point_range == ANY_POINT_COUNT:
        return card.model_copy(update={"point_range": None})
    return _narrow_point_range(_Candidate(network, card, device, CallSignature(), len(card.classes)))


def _find_candidate(
    network: UserNetwork, card: Card, device: torch.device, infer_classes: bool, point_counts: Sequence[int]
) -> tuple[_Candidate, list[str]]:
    """Search point counts, dtypes and layouts for a call that succeeds."""
    other_counts = (*point_counts, *_COMMON_POINT_COUNTS) if card.point_range == ANY_POINT_COUNT else ()
    layouts = dict.fromkeys([card.layout, "channels-first"])
    parameters = network.parameters() if isinstance(network, nn.Module) else ()
    weight_dtypes = [parameter.dtype for parameter in parameters if parameter.is_floating_point()]
    dtypes = dict.fromkeys([*weight_dtypes, torch.float32] if weight_dtypes else _FLOAT_DTYPES)
    errors: dict[str, Exception] = {}
    for point_count, dtype in product(dict.fromkeys([card.points, *other_counts]), dtypes):
        candidates = []
        for layout in layouts:
            trial_card = card.model_copy(update={"layout": layout, "points": point_count})
            try:
                trial = _Candidate(network, trial_card, device, CallSignature(dtype))
                candidates.append(_try_batch_sizes(trial, None if infer_classes else len(card.classes)))
            except TrainModeError:
                raise
            except Exception as error:
                if is_out_of_memory(error):
                    raise
                errors.setdefault(layout, error)
        if candidates:
            return _choose_layout(candidates, "layout" in card.model_fields_set)
    causes = "; ".join(f"as {layout}, {_summarize_error(error)}" for layout, error in errors.items())
    raise InputError(
        f"{card.name} fails on clouds of {card.points} points with {3 + len(card.channels)} values each: "
        f"{causes}. Check the card's `classes`, `channels`, `points` and `layout`, "
        "and `frames` if it takes sequences"
    ) from errors[card.layout]


def _try_batch_sizes(trial: _Candidate, class_count: int | None) -> _Candidate:
    """Call with batches of two and of one. Raises if both fail."""
    scores: dict[int, tuple[OutputPath, int]] = {}
    errors = []
    for batch_size in 2, 1:
        try:
            output = trial.call(make_probe_clouds(trial.card, batch_size, trial.card.points))
            scores[batch_size] = find_scores(output, batch_size, class_count)
        except TrainModeError:
            raise
        except Exception as error:
            errors.append(error)
    if not scores:
        raise errors[1] if is_out_of_memory(errors[0]) else errors[0]
    output_path, score_count = scores.get(2) or scores[1]
    signature = replace(trial.signature, output_path=output_path)
    if 2 not in scores and not is_out_of_memory(errors[0]):
        signature = replace(signature, batch_sizes="one")
    elif scores.get(1) != (output_path, score_count):
        signature = replace(signature, batch_sizes="at-least-two")
    return replace(trial, signature=signature, score_count=score_count)


def _choose_layout(candidates: list[_Candidate], is_stated: bool) -> tuple[_Candidate, list[str]]:
    """If both run, as with `x[:, :3]`, prefer the one in which all points matter but not their order."""
    if len(candidates) == 1:
        return candidates[0], []
    ranks, scores = [], []
    for candidate in candidates:
        clouds = candidate.make_clouds()
        channel_count = clouds.shape[2]
        moved = torch.cat([clouds[:, :channel_count], clouds[:, channel_count:] * 3 + 1], 1)
        scores.append(candidate.compute_scores(clouds))
        rank = (
            candidate.score_count != candidate.card.points,
            candidate.signature.batch_sizes == "any",
            not torch.equal(candidate.compute_scores(moved), scores[-1]),
            _are_close(candidate.compute_scores(clouds.flip(1)), scores[-1]),
        )
        ranks.append(rank)
    chosen = candidates[ranks[1] > ranks[0]]
    if ranks[0] != ranks[1] or is_stated or _are_close(*scores):
        return chosen, []
    return chosen, [
        f"{chosen.card.name} accepts both (B, N, C) and (B, C, N), and receives the former. State `layout`: "
        "'channels-last' or 'channels-first'"
    ]


def _detect_output_kind(candidate: _Candidate) -> tuple[_Candidate, list[str]]:
    card, clouds = candidate.card, candidate.make_clouds()
    scores = candidate.compute_scores(clouds)
    if candidate.score_count == 1 and (
        card.output == "labels"
        or not flatten_output(candidate.call(clouds))[candidate.signature.output_path].is_floating_point()
    ):
        return _accept_labels(candidate, scores)
    if card.output == "labels":
        raise InputError(f"{card.name} does not return class indices, but the card's `output` says so")
    tolerance = max(1e-3, torch.finfo(candidate.signature.dtype).eps)
    is_bounded = bool(((scores >= 0) & (scores <= 1)).all())
    has_final_activation = False
    if is_bounded:
        with ActivationRecorder() as recorder:
            scores = candidate.compute_scores(clouds)
        has_final_activation = recorder.output is not None and torch.equal(
            recorder.output.flatten().to(scores), scores.flatten()
        )

    def is_distribution(transform: Any) -> bool:
        """A second input rules out logits that sum to 1 by chance."""
        return are_probabilities(transform(scores), tolerance) and are_probabilities(
            transform(candidate.compute_scores(0.5 * clouds.roll(1, 2))), tolerance
        )

    output, warnings = card.output, []
    if has_final_activation or (candidate.score_count > 1 and is_distribution(lambda values: values)):
        output = "probabilities"
    elif output == "probabilities" and not (is_bounded and candidate.score_count == 1):
        raise InputError(f"{card.name} does not return probabilities, but the card's `output` says so")
    elif candidate.score_count > 1 and is_distribution(torch.exp):
        output = "log-probabilities"
    elif candidate.score_count == 1 and is_bounded and "output" not in card.model_fields_set:
        warnings.append(
            f"{card.name} returned one score between 0 and 1, which is treated as a logit. State `output`: "
            "'logits' or 'probabilities'"
        )
    signature = replace(
        candidate.signature,
        returns_probabilities=output == "probabilities",
        has_final_activation=has_final_activation,
    )
    return replace(candidate, card=card.model_copy(update={"output": output}), signature=signature), warnings


def _accept_labels(candidate: _Candidate, labels: Tensor) -> tuple[_Candidate, list[str]]:
    card, label = candidate.card, labels[0].item()
    if label not in range(len(card.classes)):
        raise InputError(f"{card.name} returned class index {label:g}, but has {len(card.classes)} `classes`")
    signature = replace(candidate.signature, label_class_count=len(card.classes))
    return replace(candidate, card=card.model_copy(update={"output": "labels"}), signature=signature), [
        f"{card.name} returns only labels, so gradient attacks find nothing: use the attack `label-only`"
    ]


def _narrow_point_range(candidate: _Candidate) -> Card:
    """Replace ANY_POINT_COUNT with the range around `points` that the network accepts."""
    card = candidate.card
    if card.point_range != ANY_POINT_COUNT:
        return card

    def accepts(point_count: int) -> bool:
        try:
            candidate.compute_scores(candidate.make_clouds(point_count))
        except Exception as error:
            return is_out_of_memory(error)
        return True

    # Odd counts, since a network may require a multiple of some block size.
    max_points = MAX_POINTS if accepts(2 * card.points + 1) else card.points
    min_points = card.points
    if max_points == MAX_POINTS or accepts(card.points - 1):
        smaller_counts = range(MIN_POINTS, card.points)
        offset = 0 if accepts(MIN_POINTS) else bisect.bisect_left(smaller_counts, True, key=accepts)
        min_points = MIN_POINTS + offset
    return card.model_copy(update={"point_range": (min_points, max_points)})


def _detect_randomness(candidate: _Candidate) -> set[RandomSource]:
    """Several point counts are tried, since a network may subsample or pad only some of them at random."""
    card, signature = candidate.card, candidate.signature
    adapter = NetworkAdapter(candidate.network, signature)
    tolerance = max(1e-5, 4 * torch.finfo(signature.dtype).eps)
    sources: set[RandomSource] = set()
    for point_count in list_probe_point_counts(card):
        inputs = to_network_layout(make_probe_clouds(card, 1, point_count), card).to(candidate.device)
        with wrap_network_errors(card, point_count):
            sources |= detect_random_sources(
                partial(adapter, inputs), candidate.network, candidate.device, tolerance
            )
    return sources


@contextmanager
def wrap_network_errors(card: Card, point_count: int) -> Iterator[None]:
    """Turn an exception from a network's own code into an InputError that names the card's fields."""
    try:
        yield
    except Exception as error:
        if is_out_of_memory(error):
            raise
        raise InputError(
            f"{card.name} fails on clouds of {point_count} points: {_summarize_error(error)}. "
            "Check the card's `points` and `point_range`"
        ) from error


def _are_close(a: Tensor, b: Tensor) -> bool:
    return a.shape == b.shape and bool((a - b).abs().max() <= 1e-3 * b.abs().max())


def _summarize_error(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:400].rstrip(".") or type(error).__name__

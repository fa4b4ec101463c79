"""A sequence's clean frames, from which its corrupted versions are generated."""

from dataclasses import replace

from pointproof.corruptions.clean_cloud import CleanCloud
from pointproof.planning.preprocessing import derive_seed
from pointproof.planning.sequence_sampling import sample_frames, select_frames
from pointproof.shapes.shape import Shape, get_middle
from pointproof.specs.cards import Card
from pointproof.specs.corruptions import Corruption
from pointproof.specs.records import EvaluationInput


class CleanSequence:
    """Like `CleanCloud`. All frames get the same pose, deformation or viewpoint, and their own noise."""

    def __init__(
        self, source: EvaluationInput, card: Card, seed: int, up: str | None, all_channels: bool = False
    ) -> None:
        shape = source.shape
        sampled, _ = sample_frames(shape, card, derive_seed(seed, "sample", source.name))
        self._frames = [
            CleanCloud(replace(source, shape=shape.with_frames([frame])), card, seed, up, all_channels, cloud)
            for frame, (cloud, _) in zip(select_frames(shape, card), sampled, strict=True)
        ]
        middle = get_middle(self._frames)
        self.cloud = middle.cloud.with_frames(frame.cloud for frame in self._frames)
        self.transform = middle.transform

    def generate(self, corruption: Corruption, follows_paper: bool = False) -> Shape:
        frames = []
        for index, frame in enumerate(self._frames):
            table = frame.corrupt(corruption, follows_paper, index if corruption.kind.is_noise else 0)
            frames.append(frame.build_shape(table))
            # Otherwise memory would grow by about 3 kB for each point of each frame.
            frame.clear_derived()
        return frames[0].with_frames(frames)

    def is_equivalent(self, other: object) -> bool:
        return other is self


CleanInput = CleanCloud | CleanSequence


def sample_clean_input(
    source: EvaluationInput, card: Card, seed: int, up: str | None, all_channels: bool = False
) -> CleanInput:
    return (CleanSequence if source.shape.frames else CleanCloud)(source, card, seed, up, all_channels)

"""Small classifiers with known behavior."""

import torch


class TinyClassifier(torch.nn.Module):
    def __init__(self, class_count=4):
        super().__init__()
        torch.manual_seed(0)
        self.points, self.out = torch.nn.Linear(3, 16), torch.nn.Linear(16, class_count)
        self.eval()

    def forward(self, x):
        return 20 * self.out(self.points(x).sin().mean(1))


def make_linear_classifier(weight, bias):
    """Two logits: 0, and `bias` plus the inner product with `weight` (N, 3). The optimal attack is known."""

    def classify(x):
        score = (x * weight.to(x)).sum((1, 2)) + bias
        return torch.stack([score, torch.zeros_like(score)], 1)

    return classify

"""Small networks, in the style of research code: (B, N, 3) in, logits out."""

import torch
import torch.nn.functional as F
from torch import nn


class AttentionClassifier(nn.Module):
    """A point transformer: an architecture that Pointproof does not contain."""

    def __init__(self, classes, width=16, heads=2):
        super().__init__()
        self.heads = heads
        self.embed = nn.Sequential(nn.Linear(3, width), nn.GELU(), nn.Linear(width, width))
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.head = nn.Linear(2 * width, classes)

    def forward(self, points):
        batch_size, point_count, _ = points.shape
        tokens = self.embed(points)
        projected = self.project(tokens).view(batch_size, point_count, self.heads, -1).transpose(1, 2)
        attended = F.scaled_dot_product_attention(*projected.chunk(3, dim=-1))
        tokens = tokens + attended.transpose(1, 2).reshape(batch_size, point_count, -1)
        return self.head(torch.cat([tokens.amax(1), tokens.mean(1)], dim=1))


class PointNet(nn.Module):
    """With a T-Net, whose matrix is a second output."""

    def __init__(self, classes, width=16):
        super().__init__()
        self.transform = nn.Sequential(
            nn.Conv1d(3, width, 1), nn.ReLU(), nn.AdaptiveMaxPool1d(1), nn.Flatten(), nn.Linear(width, 9)
        )
        self.trunk = nn.Sequential(nn.Conv1d(3, width, 1), nn.BatchNorm1d(width), nn.ReLU())
        self.head = nn.Sequential(nn.Dropout(), nn.BatchNorm1d(width), nn.Linear(width, classes))

    def forward(self, points):
        identity = torch.eye(3, device=points.device).view(1, 9).repeat(points.shape[0], 1)
        matrix = (self.transform(points.transpose(1, 2)) + identity).view(-1, 3, 3)
        features = self.trunk(torch.bmm(points, matrix).transpose(1, 2))
        return F.log_softmax(self.head(features.max(2)[0]), dim=1), matrix


class DGCNN(nn.Module):
    """One edge layer with instance norm, then group norm."""

    def __init__(self, classes, width=16, k=4):
        super().__init__()
        self.k = k
        self.edge = nn.Sequential(nn.Conv2d(6, width, 1), nn.InstanceNorm2d(width), nn.LeakyReLU(0.2))
        self.mix = nn.Sequential(nn.Conv1d(width, width, 1), nn.GroupNorm(4, width))
        self.head = nn.Linear(2 * width, classes)

    def forward(self, points):
        batch_size, point_count, _ = points.shape
        nearest = compute_squared_distances(points, points).topk(self.k, largest=False)[1]
        flat_indices = nearest + torch.arange(batch_size, device=points.device).view(-1, 1, 1) * point_count
        neighbor_points = points.reshape(batch_size * point_count, 3)[flat_indices.view(-1), :].view(
            batch_size, point_count, self.k, 3
        )
        center_points = points.unsqueeze(2).repeat(1, 1, self.k, 1)
        edges = torch.cat([neighbor_points - center_points, center_points], dim=3).permute(0, 3, 1, 2)
        features = self.mix(self.edge(edges).max(-1)[0])
        pooled = [F.adaptive_max_pool1d(features, 1), F.adaptive_avg_pool1d(features, 1)]
        return self.head(torch.cat(pooled, dim=1).view(batch_size, -1))


class PointNet2(nn.Module):
    """One level of farthest-point sampling and ball query."""

    def __init__(self, classes, width=16, center_count=3, k=4, radius=1.0):
        super().__init__()
        self.center_count, self.k, self.radius = center_count, k, radius
        self.local = nn.Sequential(nn.Conv2d(3, width, 1), nn.BatchNorm2d(width), nn.ReLU())
        self.head = nn.Linear(width + 3, classes)

    def forward(self, points):
        batch_size, point_count, _ = points.shape
        centers = index_points(points, sample_farthest_points(points, self.center_count))
        group_indices = (
            torch.arange(point_count, device=points.device)
            .view(1, 1, point_count)
            .repeat(batch_size, self.center_count, 1)
        )
        group_indices[compute_squared_distances(centers, points) > self.radius**2] = point_count
        group_indices = group_indices.sort(dim=-1)[0][:, :, : self.k]
        first = group_indices[:, :, :1].repeat(1, 1, self.k)
        group_indices = torch.where(group_indices == point_count, first, group_indices)
        offsets = index_points(points, group_indices) - centers.unsqueeze(2)
        features = self.local(offsets.permute(0, 3, 2, 1)).max(2)[0]
        return self.head(torch.cat([features, centers.transpose(1, 2)], dim=1).max(2)[0])


class PointConv(nn.Module):
    """One density-weighted continuous convolution."""

    def __init__(self, classes, width=8, k=4):
        super().__init__()
        self.k = k
        self.features = nn.Sequential(nn.Linear(3, width), nn.SiLU())
        self.kernel = nn.Sequential(nn.Linear(4, 4), nn.Sigmoid())
        self.head = nn.Linear(4 * width, classes)

    def forward(self, points):
        distances = compute_squared_distances(points, points)
        sparsity = 1 / torch.exp(-distances / 0.5).mean(-1, keepdim=True)
        nearest = distances.topk(self.k, largest=False, sorted=False)[1]
        offsets = index_points(points, nearest) - points.unsqueeze(2)
        weights = self.kernel(torch.cat([offsets, offsets.norm(dim=-1, keepdim=True)], dim=-1))
        features = index_points(self.features(points) * sparsity, nearest)
        return self.head(torch.einsum("bnkc,bnkw->bncw", features, weights).flatten(2).mean(1))


def compute_squared_distances(left, right):
    return (left**2).sum(-1)[:, :, None] - 2 * left @ right.transpose(1, 2) + (right**2).sum(-1)[:, None]


def index_points(points, indices):
    batch_indices = torch.arange(points.shape[0], device=points.device).view(-1, *[1] * (indices.dim() - 1))
    return points[batch_indices, indices, :]


def sample_farthest_points(points, sample_count):
    batch_size, point_count, _ = points.shape
    indices = points.new_zeros(batch_size, sample_count, dtype=torch.long)
    min_distances = points.new_ones(batch_size, point_count) * 1e10
    farthest = points.new_zeros(batch_size, dtype=torch.long)
    for step in range(sample_count):
        indices[:, step] = farthest
        distances = ((points - index_points(points, farthest).view(batch_size, 1, 3)) ** 2).sum(-1)
        min_distances = torch.min(min_distances, distances)
        farthest = min_distances.max(-1)[1]
    return indices

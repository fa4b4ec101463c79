"""Small classifiers of channels-last clouds, built from the many spellings of each operation."""

import torch
import torch.nn.functional as F
from torch import nn

CLASS_COUNT = 5


def build_network(network_class, *arguments, **keywords):
    """Seeded, with batch norms whose statistics matter and whose scales have both signs."""
    with torch.random.fork_rng():
        torch.manual_seed(0)
        network = network_class(*arguments, **keywords).eval()
        for module in network.modules():
            if isinstance(module, nn.modules.batchnorm._BatchNorm):
                nn.init.normal_(module.weight)
                nn.init.normal_(module.bias, std=0.3)
                module.running_mean.normal_(std=0.1)
                module.running_var.uniform_(0.05, 0.5)
    return network


def compute_expanded_distances(queries, points):
    distances = -2 * queries @ points.transpose(1, 2)
    distances += (queries**2).sum(-1, keepdim=True)
    distances += (points**2).sum(-1)[:, None]
    return distances


def compute_repeated_distances(queries, points):
    offsets = queries[:, :, None].repeat(1, 1, points.shape[1], 1) - points[:, None]
    return torch.einsum("bqnc->bqn", offsets * offsets)


def find_knn_by_negated_distance(queries, points, k):
    queries, points = queries.transpose(1, 2), points.transpose(1, 2)
    inner = -2 * torch.matmul(queries.transpose(2, 1), points)
    scores = -points.pow(2).sum(1, keepdim=True) - inner - queries.pow(2).sum(1, keepdim=True).transpose(1, 2)
    return scores.topk(k)[1]


KNN_SEARCHES = {
    "negated": find_knn_by_negated_distance,
    "cdist": lambda q, p, k: torch.cdist(q, p).topk(k, largest=False, sorted=False).indices,
    "argsort": lambda q, p, k: compute_expanded_distances(q, p).argsort()[:, :, :k],
    "without-self": lambda q, p, k: compute_repeated_distances(q, p).sort()[1][..., 1 : k + 1],
    "norm": lambda q, p, k: (q[:, None] - p[:, :, None]).norm(dim=3).topk(k, 1, False)[1].transpose(1, 2),
    "row-offset": lambda q, p, k: torch.baddbmm(p.square().sum(-1)[:, None] / -2, q, p.transpose(1, 2)).topk(
        k
    )[1],
}


def gather_by_flat_index(values, indices):
    offsets = torch.arange(values.shape[0], device=values.device).view(-1, 1, 1) * values.shape[1]
    return values.reshape(-1, values.shape[2])[(indices + offsets).reshape(-1)].view(*indices.shape, -1)


def gather_by_batch_index(values, indices):
    return values[torch.arange(values.shape[0], device=values.device).view(-1, 1, 1), indices]


def gather_channels_first(values, indices):
    flat_indices = indices.reshape(values.shape[0], 1, -1).expand(-1, values.shape[2], -1)
    return values.transpose(1, 2).gather(2, flat_indices).unflatten(2, indices.shape[1:]).permute(0, 2, 3, 1)


def gather_from_expanded(values, indices):
    expanded = values[:, None].expand(-1, indices.shape[1], -1, -1)
    return expanded.gather(2, indices[..., None].repeat(1, 1, 1, values.shape[2]))


GATHERS = {
    "flat": gather_by_flat_index,
    "batch-index": gather_by_batch_index,
    "channels-first": gather_channels_first,
    "expanded": gather_from_expanded,
}

# Each takes (B, C, N).
POOLINGS = {
    "max": lambda x: torch.max(x, 2, keepdim=True)[0].view(x.shape[0], -1),
    "amax": lambda x: x.transpose(1, 2).amax(1),
    "max-pool": lambda x: F.max_pool1d(x, x.shape[2]).flatten(1),
    "adaptive": lambda x: F.adaptive_max_pool2d(x[..., None], 1).flatten(1),
}


def sample_with_masks(points, sample_count):
    batch_size, point_count, _ = points.shape
    indices = torch.zeros(batch_size, sample_count, dtype=torch.long, device=points.device)
    distances = torch.ones(batch_size, point_count, device=points.device) * 1e10
    farthest = torch.randint(point_count, (batch_size,), device=points.device)
    for step in range(sample_count):
        indices[:, step] = farthest
        sample = points[torch.arange(batch_size, device=points.device), farthest].view(batch_size, 1, 3)
        new_distances = torch.sum((points - sample) ** 2, -1)
        mask = new_distances < distances
        distances[mask] = new_distances[mask]
        farthest = distances.max(-1)[1]
    return indices


@torch.no_grad()
def sample_with_stack(points, sample_count, first=None, initial_distance=torch.inf):
    indices = [points.new_zeros(points.shape[0], dtype=torch.long) if first is None else first]
    distances = torch.full_like(points[..., 0], initial_distance)
    for _ in range(sample_count - 1):
        sample = points.gather(1, indices[-1].view(-1, 1, 1).expand(-1, 1, 3))
        distances = distances.minimum((points - sample).norm(dim=2))
        indices.append(distances.argmax(1))
    return torch.stack(indices, 1)


SAMPLERS = {
    "masks": sample_with_masks,
    "stack": sample_with_stack,
    "outermost-start": lambda points, count: sample_with_stack(points, count, points.norm(dim=2).argmax(1)),
}


def query_ball_by_sort(centers, points, radius, k):
    point_count = points.shape[1]
    indices = torch.arange(point_count, device=points.device).repeat(*centers.shape[:2], 1)
    indices[compute_expanded_distances(centers, points) > radius**2] = point_count
    indices = indices.sort()[0][:, :, :k]
    is_padding = indices == point_count
    indices[is_padding] = indices[:, :, :1].repeat(1, 1, k)[is_padding]
    return indices


def query_ball_by_topk(centers, points, radius, k):
    point_count = points.shape[1]
    is_inside = torch.cdist(centers, points) < radius
    indices = torch.where(is_inside, torch.arange(point_count, device=points.device), point_count)
    indices = indices.topk(k, largest=False).values
    return torch.where(indices < point_count, indices, indices[..., :1])


BALL_QUERIES = {"sort": query_ball_by_sort, "topk": query_ball_by_topk}


class FlatLinear(nn.Module):
    """A pointwise layer on (B, K, N) that is computed on (B · N, K)."""

    def __init__(self, input_count, output_count):
        super().__init__()
        self.linear, self.norm = nn.Linear(input_count, output_count), nn.BatchNorm1d(output_count)

    def forward(self, x):
        return (
            self.norm(self.linear(x.transpose(1, 2).flatten(0, 1)))
            .view(x.shape[0], x.shape[2], -1)
            .transpose(1, 2)
        )


class MatmulLinear(nn.Module):
    def __init__(self, input_count, output_count):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(output_count, input_count) / input_count**0.5)
        self.bias = nn.Parameter(torch.randn(output_count, 1) / 10)

    def forward(self, x):
        return self.bias + self.weight @ x


LAYERS = {
    "conv1d": lambda a, b: nn.Sequential(nn.Conv1d(a, b, 1), nn.BatchNorm1d(b)),
    "conv2d": lambda a, b: nn.Sequential(nn.Unflatten(2, (-1, 1)), nn.Conv2d(a, b, 1), nn.Flatten(2)),
    "linear": FlatLinear,
    "matmul": MatmulLinear,
}


class PointNet(nn.Module):
    def __init__(self, make_layer=LAYERS["conv1d"], pool=POOLINGS["max"], activation=None):
        super().__init__()
        self.first, self.second, self.pool = make_layer(3, 16), make_layer(16, 24), pool
        self.activation, self.head = activation or nn.ReLU(inplace=True), nn.Linear(24, CLASS_COUNT)

    def forward(self, points):
        features = self.activation(self.first(points.transpose(1, 2)))
        return self.head(self.pool(self.activation(self.second(features))))


class EdgeNet(nn.Module):
    def __init__(self, find_knn=find_knn_by_negated_distance, gather=gather_by_flat_index, kernel_width=1):
        super().__init__()
        self.find_knn, self.gather = find_knn, gather
        self.layers = nn.ModuleList(
            nn.Sequential(nn.Conv2d(2 * a, b, (1, kernel_width)), nn.BatchNorm2d(b), nn.LeakyReLU(0.2))
            for a, b in [(3, 8), (8, 16)]
        )
        self.head = nn.Linear(32, CLASS_COUNT)

    def forward(self, x):
        for layer in self.layers:
            neighbors = self.gather(x, self.find_knn(x, x, 6))
            centers = x[:, :, None].repeat(1, 1, 6, 1)
            x = (
                layer(torch.cat([neighbors - centers, centers], 3).permute(0, 3, 1, 2))
                .max(3)[0]
                .transpose(1, 2)
            )
        return self.head(torch.cat([x.max(1)[0], x.mean(1)], 1))


class BallNet(nn.Module):
    def __init__(self, sample=sample_with_masks, query_ball=query_ball_by_sort):
        super().__init__()
        self.sample, self.query_ball = sample, query_ball
        layers = [(nn.Conv2d(a, b, 1), nn.BatchNorm2d(b), nn.ReLU()) for a, b in [(6, 8), (8, 12), (12, 16)]]
        self.mlp, self.head = nn.Sequential(*sum(layers, ())), nn.Linear(16, CLASS_COUNT)

    def forward(self, points):
        centers = gather_by_batch_index(points, self.sample(points, 12)[..., None])
        groups = gather_by_batch_index(points, self.query_ball(centers[:, :, 0], points, 0.5, 7))
        features = torch.cat([groups - centers, groups], 3).permute(0, 3, 2, 1)
        return self.head(self.mlp(features).max(2)[0].mean(2))


class MessagePassingNet(nn.Module):
    """Flat points and an edge list, as in PyTorch Geometric."""

    def __init__(self):
        super().__init__()
        self.linear, self.head = nn.Linear(6, 16), nn.Linear(16, CLASS_COUNT)

    def forward(self, points):
        batch_size, point_count, _ = points.shape
        flat_indices = torch.arange(batch_size * point_count).view(batch_size, point_count, 1)
        neighbors = KNN_SEARCHES["cdist"](points, points, 4) + flat_indices[:, :1]
        sources, targets = torch.stack([neighbors, flat_indices.expand_as(neighbors)]).flatten(1)
        x = points.flatten(0, 1)
        centers = x.index_select(0, targets)
        messages = self.linear(torch.cat([centers, x.index_select(0, sources) - centers], 1)).relu()
        x = x.new_zeros(x.shape[0], 16)
        x.scatter_reduce_(0, targets[:, None].expand_as(messages), messages, "amax", include_self=False)
        return self.head(x.view(batch_size, point_count, -1).mean(1))


class Preprocessed(nn.Module):
    """A PointNet on `preprocess(self, points)`."""

    def __init__(self, preprocess):
        super().__init__()
        self.preprocess, self.network = preprocess, PointNet()
        self.register_buffer("call_count", torch.zeros(()))

    def forward(self, points):
        return self.network(self.preprocess(self, points))

"""For each attack: how to run its authors' code, and a quantity that both must compute alike."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import torch
from torch import Tensor, nn

from benchmarks.attack_ports.legacy import estimate_normals, load_definitions
from pointproof.attacks.addition import ClustersObjective, PointsObjective
from pointproof.attacks.geoa3 import GeoA3Objective
from pointproof.attacks.hit_adv import WIDTH_SCALE, HiTObjective
from pointproof.attacks.operator_sampling import OperatorTable
from pointproof.attacks.si_adv import project_to_tangent_planes

Function = Callable[[Tensor], Tensor]


class LogitsNetwork(nn.Module):
    """The AOF authors' PointNet: (B, 3, N) → logits."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, points: Tensor) -> Tensor:
        return self.network(points)[0]


@dataclass(frozen=True)
class Peers:
    """`directory` holds the checkouts. `cloud` is (1, N, 3), and `label` and `target` are (1,)."""

    directory: Path
    network: nn.Module
    surrogate: nn.Module
    cloud: Tensor
    label: Tensor
    target: Tensor


@dataclass(frozen=True)
class Port:
    """One attack in both implementations.

    Attributes:
        attack: Pointproof's attack, with the parameters that `run` uses.
        run: Returns the authors' adversarial cloud (1, M, 3).
        list_functions: Returns an input, the authors' function of it, and Pointproof's.
    """

    attack: str
    run: Callable[[Peers], Tensor]
    list_functions: Callable[[Peers], tuple[Tensor, Function, Function]] | None = None
    is_targeted: bool = False


def _build_si_adv(peers: Peers, step_size: float, surrogate: nn.Module) -> tuple[object, Tensor]:
    code = load_definitions(peers.directory / "SI-Adv", "baselines/attack/util/clip_utils.py", "attacks.py")
    attack = object.__new__(code.PointCloudAttack)
    vars(attack).update(
        eps=0.16, step_size=step_size, max_steps=50, num_class=40, top5_attack=False, defense_method=None
    )
    attack.classifier, attack.wb_classifier = peers.network, surrogate
    attack.get_normal_vector = lambda points: estimate_normals(points, 20)
    return attack, torch.cat([peers.cloud, attack.get_normal_vector(peers.cloud)], 2)


def run_si_adv(peers: Peers) -> Tensor:
    attack, points = _build_si_adv(peers, 0.007, peers.network)
    return attack.shape_invariant_ifgm(points, peers.label)[0]


def run_si_adv_query(peers: Peers) -> Tensor:
    attack, points = _build_si_adv(peers, 0.32, peers.surrogate)
    return attack.shape_invariant_query_attack(points, peers.label)[0]


def list_tangent_projections(peers: Peers) -> tuple[Tensor, Function, Function]:
    attack, points = _build_si_adv(peers, 0.007, peers.network)
    frames = attack.get_spin_axis_matrix(points[..., 3:])[:, :, :2]
    return (
        torch.randn_like(peers.cloud),
        lambda vectors: (frames.mT @ frames @ vectors[..., None])[..., 0],
        lambda vectors: project_to_tangent_planes(vectors, peers.cloud),
    )


def _load_geoa3(peers: Peers) -> tuple[SimpleNamespace, SimpleNamespace, Tensor]:
    names = "Lib/utility.py", "Lib/loss_utils.py", "Attacker/geoA3_attack.py"
    switches = "partial_var subsample_opt pre_jitter_input use_lr_scheduler debug pro_grad cd_single_side"
    options = SimpleNamespace(
        **{f"is_{name}": False for name in switches.split()},
        **{"attack_label": "Random", "npoint": 1024, "optim": "adam", "lr": 0.01, "cc_linf": 0.18},
        **{"initial_const": 10, "binary_max_steps": 1, "iter_max_steps": 60, "curv_loss_knn": 16},
        **{"cls_loss_type": "CE", "dis_loss_type": "CD", "dis_loss_weight": 1, "hd_loss_weight": 0.1},
        **{"curv_loss_weight": 1, "uniform_loss_weight": 0},
    )
    return load_definitions(peers.directory / "GeoA3", *names), options, estimate_normals(peers.cloud, 16, 1)


def run_geoa3(peers: Peers) -> Tensor:
    code, options, normals = _load_geoa3(peers)
    data = [peers.cloud.mT[None].contiguous(), normals.mT[None].contiguous(), peers.label, peers.target]
    return code.attack(peers.network, data, options, 0, 1)[0].mT


def list_geoa3_penalties(peers: Peers) -> tuple[Tensor, Function, Function]:
    (code, options, normals), clean = _load_geoa3(peers), peers.cloud
    curvature = code._get_kappa_ori(clean.mT, normals.mT, 16)
    arguments = normals.mT, curvature, peers.target, torch.ones(1), options, True
    objective = GeoA3Objective.from_clean(clean, search=None, uses_cross_entropy=True)
    return (
        clean + 0.02 * torch.randn_like(clean),
        lambda cloud: code._forward_step(peers.network, clean.mT, cloud.mT, *arguments)[8],
        lambda cloud: objective.compute_penalty(cloud - clean, cloud, clean)[0],
    )


def _build_hit_adv(peers: Peers) -> object:
    names = "util/set_distance.py", "util/dist_utils.py", "util/adv_utils.py", "ShapeAttack/HiT_ADV.py"
    code = load_definitions(peers.directory / "HiT-ADV", *names)
    return code.HiT_ADV(
        peers.network,
        code.UntargetedLogitsAdvLoss(30),
        **{"binary_step": 1, "num_iter": 50, "cd_weight": 1e-4, "ker_weight": 1, "hide_weight": 1},
        **{"curv_loss_knn": 16, "central_num": 192, "total_central_num": 256, "max_sigm": 1.2},
        budget=0.55,
    )


def run_hit_adv(peers: Peers) -> Tensor:
    points = torch.cat([peers.cloud, estimate_normals(peers.cloud, 16, 1)], 2)
    return torch.from_numpy(_build_hit_adv(peers).attack(points, peers.label)[0]).float()


def list_hit_adv_terms(peers: Peers) -> tuple[Tensor, Function, Function]:
    """The displacements of the first 4 points, and the penalty without its Chamfer term."""
    attack, clean = _build_hit_adv(peers), peers.cloud
    centers, curvature = clean[:, :192], torch.linspace(0, 1, 192)[None]
    objective = HiTObjective(search=None, distances=torch.cdist(clean, centers), center_curvature=curvature)

    def compute_theirs(parameters: Tensor) -> Tensor:
        shifts, widths = parameters[..., :3], WIDTH_SCALE * parameters[..., 3]
        weights = attack.kernel_density(centers.mT, clean.mT, widths).mT
        penalty = attack.transformation_loss(clean.mT, shifts, widths)
        penalty = penalty + attack.curv_std_loss(widths, curvature[..., None], 1.2, 0.1)
        return torch.cat([(weights @ shifts / weights.sum(2, keepdim=True))[0, :4].flatten(), penalty])

    def compute_ours(parameters: Tensor) -> Tensor:
        penalty = objective.compute_penalty(parameters, clean, clean)[0]
        return torch.cat([objective.compute_delta(parameters)[0, :4].flatten(), penalty])

    return 0.2 + torch.rand(1, 192, 4), compute_theirs, compute_ours


def _build_ops(peers: Peers) -> object:
    code = load_definitions(
        peers.directory / "OPS/3DTAB/packages/ATK/ATK/attack",
        *(f"attack_template/{name}_attack.py" for name in ("basic", "iter", "sample")),
        "OPS.py",
        check_option=lambda *_: None,
        return_first_item=lambda function: function,
        farthest_point_sample=lambda points, k: (None, torch.zeros(len(points), 1, dtype=torch.int64)),
    )
    model = SimpleNamespace(__predict__=lambda inputs: peers.network(inputs["xyz"].mT))
    attack = code.OPS(model, 1, 2, [0.5, 0.75, 1, 1.25], 2, [2, 3, 4], device="cpu")
    attack.set_budget(0.18, "point_linfty")
    return attack


def list_ops_operators(peers: Peers) -> tuple[Tensor, Function, Function]:
    operators, table = _build_ops(peers).basic_ops, OperatorTable.create(peers.cloud)
    return (
        peers.cloud[:, :4],
        lambda cloud: torch.cat([operator(cloud) for operator in operators]),
        lambda cloud: table.apply(cloud.repeat(len(operators), 1, 1), torch.arange(len(operators))),
    )


def _load_addition(peers: Peers) -> SimpleNamespace:
    from sklearn.cluster import DBSCAN

    utilities = "util/set_distance.py", "attack/util/dist_utils.py", "attack/util/adv_utils.py"
    attacks = "attack/CW/Add.py", "attack/CW/Add_Cluster.py"
    return load_definitions(peers.directory / "IF-Defense/baselines", *utilities, *attacks, DBSCAN=DBSCAN)


def run_add_points(peers: Peers) -> Tensor:
    code = _load_addition(peers)
    attack = code.CWAdd(peers.network, code.LogitsAdvLoss(0), code.ChamferDist(), binary_step=1, num_iter=50)
    return torch.from_numpy(attack.attack(peers.cloud, peers.target)[1]).float()


def run_add_clusters(peers: Peers) -> Tensor:
    code = _load_addition(peers)
    losses = code.LogitsAdvLoss(0), code.FarChamferDist(3)
    attack = code.CWAddClusters(peers.network, *losses, binary_step=1, num_iter=60)
    return torch.from_numpy(attack.attack(peers.cloud, peers.target)[1]).float()


def list_addition_penalties(peers: Peers) -> tuple[Tensor, Function, Function]:
    code, clean = _load_addition(peers), peers.cloud
    distances = code.ChamferDist(), code.FarChamferDist(3)
    objectives = (
        PointsObjective(search=None, surface=clean),
        ClustersObjective(search=None, surface=clean, cluster_count=3),
    )
    return (
        0.4 * torch.randn(1, 96, 3),
        lambda points: torch.stack([distance(points, clean) for distance in distances]),
        lambda points: torch.cat([o.compute_penalty(points, points, points)[0] for o in objectives]),
    )


def run_fmn(peers: Peers) -> Tensor:
    """FMN clamps its inputs to [0, 1], so it gets the cloud at a quarter of its size."""
    names = "utils/losses.py", "utils/projections.py", "attacks/fast_minimum_norm.py"
    code = load_definitions(peers.directory / "adversarial-library/adv_lib", *names)
    inputs = peers.cloud / 4 + 0.5
    return 4 * code.fmn(lambda x: peers.network(4 * x.mT - 2), inputs, peers.label, 2, False, 100, 0.25) - 2


PORTS = {
    "min-norm": Port("min-norm:steps=100", run_fmn),
    "si-adv": Port("si-adv", run_si_adv, list_tangent_projections),
    "si-adv-query": Port("si-adv-query:surrogate=pointnet-modelnet40-aug", run_si_adv_query),
    "geoa3": Port("geoa3:steps=60,restarts=1", run_geoa3, list_geoa3_penalties, is_targeted=True),
    "hit-adv": Port("hit-adv:steps=50,restarts=1", run_hit_adv, list_hit_adv_terms),
    "ops": Port(
        "ops:noise_samples=2,operator_samples=2",
        lambda peers: peers.cloud + _build_ops(peers).attack(peers.cloud, peers.label),
        list_ops_operators,
    ),
    "add-points": Port("add-points:steps=50,restarts=1", run_add_points, list_addition_penalties, True),
    "add-clusters": Port("add-clusters:steps=60,restarts=1", run_add_clusters, is_targeted=True),
}

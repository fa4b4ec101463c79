NETWORKS = [f"{name}-modelnet40" for name in ("pointnet", "pointnet2", "dgcnn", "pointconv")]
_POINTNET_ATTACKS = [
    *(f"{name}:steps=6,restarts=1" for name in ("aof", "advpc", "advpc-aof", "3d-adv", "knn")),
    *(f"{name}:steps=6" for name in ("eps-mesh", "pgd-l2", "transfer", "random-search", "pose")),
    "aof:steps=6,restarts=1,band=high",
    "eps-mesh:steps=6,projection=central",
    "apgd:steps=6,epsilon=0.001,target_classes=1",
    "mesh-deform:steps=6,epsilon=0.002,heading=true,noise=0.001,transfer=true",
    "mesh-attack:steps=6,restarts=1",
    "apgd:steps=6,epsilon=0.05,bound=surface",
    "auto:epsilon=0.0001",
    "auto:epsilon=0.01,bound=triangle",
    "auto:epsilon=1,bound=points",
    "auto:epsilon=1,bound=added-points",
    *(f"min-norm:steps=6,bound={bound}" for bound in ("cloud-l2", "triangle", "surface", "yaw")),
    *(f"{name}:steps=6,restarts=1" for name in ("geoa3", "hit-adv", "add-points", "add-clusters")),
    *(f"{name}:steps=6,epsilon=0.001" for name in ("si-adv", "si-adv-query", "label-only")),
    "ops:steps=6,noise_samples=1,operator_samples=2",
]
ATTACK_CASES = [
    *(("pgd:steps=6", network) for network in NETWORKS),
    *((attack, NETWORKS[0]) for attack in _POINTNET_ATTACKS),
]

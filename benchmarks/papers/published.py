"""The figures that the papers report, in %. Networks and defenses are in the order of these tuples."""

NETWORKS = {
    "pointnet-modelnet40": "PointNet",
    "pointnet2-modelnet40": "PointNet++",
    "pointconv-modelnet40": "PointConv",
    "dgcnn-modelnet40": "DGCNN",
}
DEFENSES = {
    None: "None",
    "srs": "SRS",
    "sor": "SOR",
    "dup-net": "DUP-Net",
    "convonet-opt": "ConvONet-Opt",
    "onet-remesh": "ONet-Remesh",
    "onet-opt": "ONet-Opt",
}

# AOF, table 1: by the number of frequencies, where None is all.
LOW_FREQUENCY_ACCURACY = {
    50: (92.92, 82.94, 84.15, 76.34),
    100: (96.54, 89.43, 93.74, 88.51),
    200: (97.97, 92.17, 95.72, 92.02),
    None: (99.84, 99.80, 99.82, 100),
}
# AOF, table 2 at ε = 0.18.
TRANSFER = {
    ("PointNet", "3d-adv"): (100, 5.01, 2.06, 4.22),
    ("PointNet", "knn"): (100, 11.1, 3.62, 10.7),
    ("PointNet", "advpc"): (100, 30.4, 13.6, 14.8),
    ("PointNet", "aof"): (99.9, 57.2, 36.3, 29.4),
    ("PointNet++", "advpc"): (4.81, 99.2, 28.2, 18.9),
    ("PointNet++", "aof"): (7.89, 99.6, 48.4, 33.3),
    ("PointConv", "advpc"): (5.13, 34.2, 99.5, 18.0),
    ("PointConv", "aof"): (6.85, 50.0, 99.9, 25.5),
    ("DGCNN", "advpc"): (7.44, 60.0, 44.5, 93.7),
    ("DGCNN", "aof"): (14.0, 69.6, 58.4, 96.7),
}
# AOF, table 3 for PointNet. Its first column repeats DGCNN's figures, so table 2's stand in for it.
DEFENDED = {
    "3d-adv": (100, 37.4, 18.4, 9.62, 5.58, 10.8, 7.4),
    "knn": (100, 92.1, 76.4, 30.5, 10.1, 12.9, 9.1),
    "advpc": (100, 89.6, 53.6, 23.1, 9.2, 12.6, 7.6),
    "aof": (99.9, 99.7, 94.2, 75.4, 27.9, 19.4, 16.9),
}
# AOF, table 8 from PointNet.
DEFENDED_TRANSFER = {
    "3d-adv": (3.8, 23.2, 4.40, 7.40, 10.6, 23.3, 13.1),
    "knn": (8.5, 27.4, 6.2, 9.4, 11.1, 23.7, 13.7),
    "advpc": (19.6, 42.3, 11.1, 14.3, 12.5, 26.0, 15.0),
    "aof": (39.6, 63.9, 33.5, 35.5, 25.0, 35.9, 25.3),
}
# AOF, table 4.
AUGMENTATION_DROP = {
    ("advpc", "PointNet"): 37,
    ("advpc", "DGCNN"): 79,
    ("aof", "PointNet"): 34,
    ("aof", "DGCNN"): 64,
}
# AOF, table 6.
TARGETED = (2.39, 3.28, 3.52, 77.17)
# ε-Mesh, table I: the range of attacked accuracy over its three data sets on PointNet and DGCNN; and L2.
FACES = {
    "PGD": ("0", "0", "1.28"),
    "PGD-L2": ("0", "0", "0.97"),
    "ε-Mesh, central": ("1–19", "0–6", "0.63"),
    "ε-Mesh, perpendicular": ("0–7", "0–1", "0.71"),
}

"""3D formats that are not read, each with a conversion to one that is."""

_CONVERSIONS = {
    "Import it in Blender, and export GLB.": {
        "FBX": "fbx", "COLLADA": "dae", "USD": "usd usda usdc usdz", "Blender": "blend", "Alembic": "abc",
    },
    "Import it in MeshLab, and export PLY.": {"3D Studio": "3ds", "X3D": "x3d x3dv", "OpenCTM": "ctm"},
    "Open it in FreeCAD, and export STL.": {
        "STEP": "step stp", "IGES": "iges igs", "OpenCASCADE": "brep", "DXF": "dxf", "AMF": "amf",
        "IFC": "ifc",
    },
    "Export STL from the program that wrote it.": {
        "Rhino": "3dm", "SketchUp": "skp", "SolidWorks": "sldprt", "AutoCAD": "dwg",
    },
    "Open it in ParaView, and save its surface as PLY.": {"VTK": "vtk vtp vtu"},
    "Open it in CloudCompare, and save PLY.": {"Leica PTX": "ptx"},
    "Convert it: `splat-transform input output.ply`.": {"Gaussian splat": "splat ksplat spz sog"},
    "Load it with pandas, and save its x, y and z columns with `to_csv`.": {
        "Parquet": "parquet", "Feather": "feather", "Excel": "xlsx xls",
    },
    "Load it with `scipy.io.loadmat`, and save the points with `np.save`.": {"MATLAB": "mat"},
    "It is never unpickled: load it yourself, and save the points with `np.save`.": {
        "pickle": "pkl pickle", "PyTorch": "pt pth",
    },
    "Extract its clouds with `pcl_ros`'s `bag_to_pcd`.": {"ROS bag": "bag db3 mcap"},
}  # fmt: skip

UNSUPPORTED_FORMATS = {
    extension: f"The {name} format is not read. {conversion}"
    for conversion, formats in _CONVERSIONS.items()
    for name, extensions in formats.items()
    for extension in extensions.split()
}

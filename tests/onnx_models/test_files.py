"""What `read_onnx_file` and `export_onnx` do to a model before it is uploaded."""

import warnings
from pathlib import Path

import onnx
import pytest
import torch
from onnx import helper

from pointproof.errors import InputError
from pointproof.networks.onnx.export import export_onnx
from pointproof.networks.onnx.files import read_onnx_file
from pointproof.networks.onnx.graph import load_onnx
from pointproof.networks.packaging import package_model
from tests.onnx_models import networks
from tests.onnx_models.graphs import export_with_legacy_exporter, make_model, make_node
from tests.onnx_models.networks import DGCNN, PointNet
from tests.onnx_models.test_graph import assert_networks_close, build_network

SOURCE_FRAGMENTS = [str(Path(networks.__file__).parent), "networks.py", "torch.bmm(points", "site-packages"]


def find_source_fragments(data):
    return [fragment for fragment in SOURCE_FRAGMENTS if fragment.encode() in data]


def read_model(model, directory):
    path = directory / "model.onnx"
    path.write_bytes(model.SerializeToString())
    return read_onnx_file(path)


@pytest.fixture(scope="module")
def default_export(tmp_path_factory):
    """A module, and the file that `torch.onnx.export` writes for it with no options."""
    module, path = build_network(PointNet), tmp_path_factory.mktemp("export") / "model.onnx"
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module, (torch.randn(2, 24, 3),), path)
    return module, path


def test_exported_module_contains_no_source_or_path():
    data = export_onnx(build_network(PointNet), torch.randn(2, 24, 3), points_axis=1, dynamic_points=False)
    assert find_source_fragments(data) == []


def test_user_exported_file_contains_no_source_or_path(default_export):
    _, path = default_export
    assert find_source_fragments(path.read_bytes())
    _, data = package_model(path, {"name": "model", "classes": list("abcde")})
    assert find_source_fragments(data) == []
    assert b"model.onnx" not in data


def test_metadata_is_stripped_at_every_depth(tmp_path):
    def annotate(*messages):
        for message in messages:
            message.doc_string = "/home/secret/model.py"
            if hasattr(message, "metadata_props"):
                message.metadata_props.add(key="stack_trace", value="return secret(x)")

    def annotate_graph(graph):
        graph.value_info.add(name="x")
        annotate(graph, *graph.node, *graph.initializer, *graph.input, *graph.output, *graph.value_info)
        annotate(*(attribute for node in graph.node for attribute in node.attribute))

    branch = make_model(make_node("Add", "x,bias", "sum"), output="sum", bias=1.0).graph
    annotate_graph(branch)
    body = make_node("Relu")
    function = helper.make_function("local", "Block", ["x"], ["y"], [body], [helper.make_opsetid("", 20)])
    annotate(function, *function.node)
    model = make_model(
        make_node("Block", "x", "a", domain="local"),
        make_node("If", "condition", then_branch=branch, else_branch=branch),
        condition=True,
    )
    model.functions.append(function)
    model.opset_import.add(domain="local", version=1)
    annotate(model)
    annotate_graph(model.graph)
    model.graph.name = model.producer_name = "/home/secret/model.pb"

    data = read_model(model, tmp_path)

    assert b"secret" not in data
    assert [node.op_type for node in onnx.load_from_string(data).graph.node] == ["Relu", "If"]


def test_external_data_is_inlined(default_export):
    module, path = default_export
    with pytest.raises(InputError, match="external data"):
        load_onnx(path.read_bytes())
    assert_networks_close(load_onnx(read_onnx_file(path)), module, 2, 24, 3)


def test_missing_external_data_is_named(default_export, tmp_path):
    path = tmp_path / "copy.onnx"
    path.write_bytes(default_export[1].read_bytes())
    with pytest.raises(InputError, match=r"'copy.onnx' or its external data.*model\.onnx\.data"):
        read_onnx_file(path)


@pytest.mark.parametrize(("architecture", "opset"), [(PointNet, 9), (PointNet, 10), (DGCNN, 11), (DGCNN, 12)])
def test_old_opset_is_converted(architecture, opset, tmp_path):
    module = build_network(architecture)
    data = export_with_legacy_exporter(module, torch.randn(2, 24, 3), opset=opset)
    assert_networks_close(load_onnx(read_model(onnx.load_from_string(data), tmp_path)), module, 3, 17, 3)


def test_old_softmax_keeps_its_flattening_semantics(tmp_path):
    network = load_onnx(
        read_model(make_model(make_node("Softmax", axis=1), shape=(2, 4, 3), opset=11), tmp_path)
    )
    points = torch.randn(2, 4, 3)
    torch.testing.assert_close(network(points), points.flatten(1).softmax(1).view_as(points))


def test_latest_opset_is_converted(tmp_path):
    model = make_model(make_node("Relu"), opset=onnx.defs.onnx_opset_version())
    assert load_onnx(read_model(model, tmp_path))(-torch.ones(1, 1, 3)).tolist() == [[[0, 0, 0]]]


@pytest.mark.parametrize(("data", "message"), [(b"", "no graph"), (b"solid chair\nfacet", "Cannot read")])
def test_invalid_file_is_rejected(data, message, tmp_path):
    (tmp_path / "model.onnx").write_bytes(data)
    with pytest.raises(InputError, match=message):
        read_onnx_file(tmp_path / "model.onnx")

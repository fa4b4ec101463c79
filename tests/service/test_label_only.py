"""An uploaded model that returns only labels, and the results of query and addition attacks."""

import io

import numpy as np
import onnx
import pytest


def build_longest_axis_graph():
    nodes = [
        onnx.helper.make_node("ReduceMax", ["points"], ["extents"], axes=[1], keepdims=0),
        onnx.helper.make_node("ArgMax", ["extents"], ["label"], axis=1, keepdims=0),
    ]
    inputs = [onnx.helper.make_tensor_value_info("points", onnx.TensorProto.FLOAT, ["B", "N", 3])]
    outputs = [onnx.helper.make_tensor_value_info("label", onnx.TensorProto.INT64, ["B"])]
    graph = onnx.helper.make_graph(nodes, "longest-axis", inputs, outputs)
    return onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 17)]).SerializeToString()


@pytest.mark.parametrize(
    ("attack", "added"), [("label-only:epsilon=0.25", None), ("noise:bound=added-points,epsilon=200", 200)]
)
def test_download_reproduces_the_label(service, attack, added):
    card = {"name": "labels", "architecture": "onnx", "classes": ["x", "y", "z"], "normalization": "none"}
    upload = service.post_file("/models", "a.onnx", build_longest_axis_graph(), card)
    service.client.job("model", upload.json()["id"]).wait()
    assert service.http.get("/models/labels").json()["output"] == "labels"
    cloud = np.random.default_rng(0).uniform(-1, 1, (32, 3)) * [1, 1.3, 1]
    job = service.client.attack(cloud, model="labels", attack=attack).wait()
    result, adversarial = job.result, np.load(io.BytesIO(job.read("adversarial.npy")))
    assert (result.added, len(adversarial)) == (added, 32 + (added or 0))
    assert result.adversarial.label == "xyz"[adversarial.max(0).argmax()]
    assert added or (result.success and result.queries > 1)

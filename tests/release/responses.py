"""Parses HTTP responses into JSON values, so that they can be compared across versions."""

import csv
import hashlib
import io
import re

import numpy as np
import trimesh
from PIL import Image


def digest_array(array):
    """Return strings as a list, and numbers as their shape and the SHA-256 of their float64 values."""
    if array.dtype.kind == "U":
        return array.tolist()
    return f"{array.shape} {hashlib.sha256(np.ascontiguousarray(array, '<f8')).hexdigest()}"


def parse_response(response):
    assert response.status_code == 200, (response.url, response.text)
    file = io.BytesIO(response.content)
    match response.url.path.rpartition(".")[2]:
        case "npy":
            return digest_array(np.load(file))
        case "xyz":
            return digest_array(np.loadtxt(file))
        case "ply":
            return digest_array(trimesh.load(file, "ply", process=False).vertices)
        case "npz":
            return {name: digest_array(array) for name, array in np.load(file).items()}
        case "png":
            return list(Image.open(file).size)
        case "csv":
            return list(csv.DictReader(io.StringIO(response.text)))
        case "html":
            # The report's wording may change; the percentages that it states may not.
            text = re.sub(r"<style.*?</style>|<[^>]*>", " ", response.text, flags=re.DOTALL)
            return dict.fromkeys(re.findall(r"\d+\.\d%", text), True)
        case _:
            return response.json()

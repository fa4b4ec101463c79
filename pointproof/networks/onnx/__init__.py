"""Users' own architectures as ONNX: exported on the client, interpreted with gradients on the worker."""

import torch


def assert_outputs_and_gradients_close(actual_function, reference_function, *inputs):
    actual, expected = actual_function(*inputs), reference_function(*inputs)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)
    grad_output = torch.randn_like(expected)
    gradients = [torch.autograd.grad(output, inputs, grad_output) for output in (actual, expected)]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-4)

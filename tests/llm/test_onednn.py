"""oneDNN's linear layers against torch's own, in float64."""

import pytest
import torch

from riskfold.core.recipes import BackboneSettings
from riskfold.llm.fast import onednn
from riskfold.llm.fast.joined import can_join
from riskfold.llm.loading import load_config, load_model


@pytest.fixture
def products(monkeypatch):
    """Uses oneDNN on any processor and for any size. Gives the shapes of its products' inputs."""
    shapes, product = [], onednn._onednn_product

    def noting(inputs, *others):
        shapes.append(inputs.shape)
        return product(inputs, *others)

    monkeypatch.setattr(onednn, "_onednn_product", noting)
    monkeypatch.setattr(onednn, "_product", onednn.CheckedProduct())
    monkeypatch.setattr(onednn, "IS_FASTER_HERE", True)
    monkeypatch.setattr(onednn, "FEWEST_MULTIPLICATIONS", 1)
    return shapes


@pytest.mark.parametrize("leading", [(), (1,), (37,), (3, 11)])
@pytest.mark.parametrize("is_frozen", [False, True])
def test_outputs_and_gradients_are_torchs(products, leading, is_frozen, caplog):
    torch.manual_seed(0)
    # Models pass slices of larger tensors.
    given = torch.randn(*leading, 80)[..., ::2], torch.randn(30, 40)[6:], torch.randn(48)[::2]
    results = []
    for linear, dtype in (onednn.linear, torch.float32), (torch.nn.functional.linear, torch.float64):
        inputs, weight, bias = (tensor.detach().to(dtype) for tensor in given)
        learning = [tensor.requires_grad_() for tensor in ([inputs] if is_frozen else [inputs, weight, bias])]
        output = linear(inputs, weight, bias).mul_(2)
        results.append([output, *torch.autograd.grad(output.sin().sum(), learning)])
    torch.testing.assert_close(*results, check_dtype=False, rtol=1e-4, atol=1e-3)
    assert len(products) == (2 if is_frozen else 3) and not caplog.text


@pytest.mark.parametrize("fault", [lambda result: result * 1.001, lambda result: result / 0, torch.cat])
def test_a_faulty_product_is_left_for_torchs(products, monkeypatch, caplog, fault):
    sound, weight = onednn._onednn_product, torch.randn(24, 40)
    monkeypatch.setattr(onednn, "_onednn_product", lambda *operands: fault(sound(*operands)))
    for inputs in torch.zeros(5, 40), torch.randn(5, 40), torch.randn(7, 40):
        assert torch.equal(onednn.linear(inputs, weight), torch.nn.functional.linear(inputs, weight))
    assert caplog.text.count("oneDNN failed") == 1


def test_autocast_keeps_its_precision(products):
    with torch.autocast("cpu", torch.bfloat16):
        assert onednn.linear(torch.ones(4, 8), torch.ones(2, 8)).dtype == torch.bfloat16
    assert not products


def test_a_model_uses_it_unless_its_fast_paths_are_off(products, tiny_model):
    folder, logits = tiny_model(), {}
    for fast_paths in (False, True):
        settings = BackboneSettings(
            model=str(folder), quantisation="none", dtype="float32", device="cpu", fast_paths=fast_paths
        )
        model = load_model(folder, load_config(folder), settings)
        logits[fast_paths] = model(torch.arange(12)[None]).logits
        assert bool(products) == fast_paths and can_join(model)
    torch.testing.assert_close(logits[True], logits[False], rtol=1e-4, atol=1e-5)

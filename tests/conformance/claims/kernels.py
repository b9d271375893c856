"""Claims about inputs that CUDA kernels and CPU kernels do not accept or refuse alike."""

from conformance.claim import Claim

_TENSORS = """
    import warnings
    from torch.nn.attention import SDPBackend, sdpa_kernel
    def ones(*shape, dtype=torch.float32, grad=False):
        return torch.ones(shape, dtype=dtype, device=device, requires_grad=grad)
    longs, floats, images = ones(4, 4, dtype=torch.long), ones(4, 4), ones(1, 1, 5, 5, grad=True)
    labels = torch.arange(4, device=device)
"""


def _claims(statements, template="{}", **expected):
    for line in statements.strip().splitlines():
        statement = template.format(line.strip())
        yield Claim(" ".join(statement.split()), statement, _TENSORS, warm=False, **expected)


_DETERMINISTIC = """
    torch.use_deterministic_algorithms(True)
    try: {}
    finally: torch.use_deterministic_algorithms(False)
"""
_WARN_ONLY = """
    torch.use_deterministic_algorithms(True, warn_only=True)
    with warnings.catch_warnings(record=True, action="always") as caught: {}
    torch.use_deterministic_algorithms(False)
    assert not caught, caught[0].message
"""
_ATTENTION = "with sdpa_kernel(SDPBackend.{}): F.scaled_dot_product_attention({})"
_HALF, _FLOAT = "*[ones(1, 2, 16, 64, dtype=torch.half)] * 3", "*[ones(1, 2, 16, 64)] * 3"
_MASK = "attn_mask=ones(16, 16, dtype=torch.bool)"
_GROUPED = "ones(1, 4, 16, 64).half(), *[ones(1, 2, 16, 64).half()] * 2, enable_gqa=True"
_UNEVEN = "ones(1, 2, 8, 64).half(), *[ones(1, 2, 16, 64).half()] * 2, is_causal=True"


def _attention(*calls, **expected):
    return _claims("\n".join(_ATTENTION.format(*call) for call in calls), **expected)


_LAYER = "layer, x = nn.Linear(4, 4).cuda(), torch.ones(2, 4, device=device, dtype=torch.half)"
_RECURRENT = "x = torch.ones(3, 2, 4, device=device); rnn = nn.{}(4, 2).cuda().eval()"
_COPIES = """
    x, pinned = torch.ones(8, 5, device=device), torch.empty(8, 5, pin_memory=True)
    turned = torch.empty(5, 8, pin_memory=True).t()
"""

CLAIMS = [
    *_claims(
        """
        longs @ longs
        longs.int() @ labels.int()
        labels @ labels
        torch.bmm(longs[None], longs[None])
        longs.addmm_(longs.clone(), longs.clone())
        torch.mm(longs, longs, out=torch.empty_like(longs))
        torch.einsum('ij,jk', longs, longs)
        F.linear(longs, longs)
        F.conv2d(longs[None, None], longs[None, None])
        F.max_pool2d(longs[None], 2)
        F.avg_pool2d(longs[None], 2)
        """,
        error="not (implemented|supported) for",
    ),
    *_claims(
        """
        floats.half() @ floats.half(), floats.double() @ floats.double()
        labels.outer(labels), longs * longs
        (labels > 0).scatter_reduce(0, labels, labels > 1, 'sum')
        longs.cpu() @ labels.cpu()
        """
    ),
    *_claims(
        """
        F.adaptive_avg_pool2d(images, 2).sum().backward()
        F.adaptive_max_pool2d(images, 2).sum().backward()
        F.avg_pool3d(images[None], 1).sum().backward()
        F.grid_sample(images, ones(1, 2, 2, 2), align_corners=True).sum().backward()
        F.pad(images[0], (1, 1), mode='reflect').sum().backward()
        F.nll_loss(images, ones(1, 5, 5, dtype=torch.long) - 1)
        floats.histc()
        labels.bincount(floats[0])
        floats.median(0)
        """,
        _DETERMINISTIC,
        error="does not have a deterministic implementation",
    ),
    *_claims(
        """
        F.adaptive_avg_pool2d(images, 1).sum().backward()
        F.adaptive_avg_pool2d(images, 2)
        F.max_pool2d(images, 2).sum().backward()
        F.cross_entropy(floats, labels)
        F.nll_loss(images, ones(1, 5, 5, dtype=torch.long) - 1, reduction='none')
        labels.bincount()
        longs.histc()
        F.embedding_bag(longs, ones(2, 2, grad=True), mode='sum').sum().backward()
        floats.median()
        """,
        _DETERMINISTIC,
    ),
    *_claims("floats.median(0)", _WARN_ONLY, error="AssertionError.*warn_only=True"),
    *_attention(
        ("FLASH_ATTENTION", _HALF),
        ("FLASH_ATTENTION", _GROUPED),
        ("FLASH_ATTENTION", f"{_HALF}, dropout_p=0.1"),
        ("EFFICIENT_ATTENTION", _HALF),
        ("EFFICIENT_ATTENTION", _UNEVEN),
        ("EFFICIENT_ATTENTION", f"{_FLOAT}, {_MASK}"),
        ("MATH", _FLOAT),
    ),
    *_attention(
        ("FLASH_ATTENTION", _FLOAT),
        ("FLASH_ATTENTION", _UNEVEN),
        ("FLASH_ATTENTION", f"{_HALF}, {_MASK}"),
        ("FLASH_ATTENTION", "*[ones(1, 2, 4, 512).half()] * 3"),
        ("FLASH_ATTENTION", "*[ones(16, 64).half()] * 3"),
        ("EFFICIENT_ATTENTION", "*[ones(1, 2, 16, 64).double()] * 3"),
        ("EFFICIENT_ATTENTION", "*[ones(1, 2, 16, 6)] * 3"),
        ("CUDNN_ATTENTION", _FLOAT),
        error="No available kernel",
    ),
    *(
        Claim(
            f"backward through {kind}.eval()",
            "rnn(x)[0].sum().backward()",
            _RECURRENT.format(kind),
            error="cudnn RNN backward can only be called in training mode",
        )
        for kind in ("LSTM", "GRU", "RNN")
    ),
    Claim(
        "backward through packed LSTM.eval()",
        "rnn(nn.utils.rnn.pack_padded_sequence(x, [3, 2]))[0].data.sum().backward()",
        _RECURRENT.format("LSTM"),
        error="training mode",
    ),
    Claim(
        "backward through LSTM.eval() without cuDNN",
        "with torch.backends.cudnn.flags(enabled=False): rnn(x)[0].sum().backward()",
        _RECURRENT.format("LSTM"),
    ),
    *(
        Claim(f"autocast: {name}", statement, _LAYER, **expected)
        for name, statement, expected in [
            (
                "a block casts a weight once",
                "with torch.autocast('cuda'): layer(x), layer(x), layer(x)",
                {"launches": ...},
            ),
            (
                "with no cache it casts each time",
                "with torch.autocast('cuda', cache_enabled=False): layer(x), layer(x), layer(x)",
                {"launches": ...},
            ),
            (
                "each block casts anew",
                "for _ in range(2):\n with torch.autocast('cuda'): layer(x)",
                {"launches": ...},
            ),
            (
                "a block that is too wide keeps stale weights",
                """
                with torch.autocast('cuda'):
                    before = layer(x)
                    with torch.no_grad():
                        layer.weight += 1
                    assert torch.equal(layer(x), before)
                assert not torch.equal(layer(x.float()).half(), before)
                """,
                {},
            ),
            (
                "no_grad first, then with gradients",
                """
                with torch.autocast('cuda'):
                    with torch.no_grad():
                        layer(x)
                    assert layer(x).requires_grad
                """,
                {},
            ),
            (
                "inference_mode first, then with gradients",
                """
                with torch.autocast('cuda'):
                    with torch.inference_mode():
                        layer(x)
                    assert layer(x).requires_grad
                """,
                {},
            ),
        ]
    ),
    *(
        Claim(statement, statement, _COPIES, waits=waits)
        for statement, waits in {
            "pinned[:, 1].copy_(x[:, 0], non_blocking=True)": 1,
            "turned.copy_(x, non_blocking=True)": 1,
            "x.t().to('cpu', torch.half, non_blocking=True)": 1,
            "pinned[1].copy_(x[:5, 0], non_blocking=True)": 0,
            "pinned.copy_(x.half(), non_blocking=True)": 0,
            "pinned.t().copy_(x.t(), non_blocking=True)": 0,
            "x[:, 1].to('cpu', non_blocking=True)": 0,
            "x[:, 1].copy_(pinned[:, 0], non_blocking=True)": 0,
        }.items()
    ),
]

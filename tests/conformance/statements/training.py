"""Layers, losses, optimizers and the rest of a training step."""

from conformance.table import DOWNLOAD, READ, SHAPE, UPLOAD, free, torch_is_before, waits

_IMAGES = "images = torch.rand(2, 2, 4, 4, device='cuda', requires_grad=True)"
_NET = "net = nn.Linear(5, 3).cuda(); net(grid).sum().backward(); ps = list(net.parameters())"
_ENCODER = "nn.TransformerEncoderLayer(4, 2, 8, batch_first=True, device='cuda')"
_CTC = (
    "scores = torch.rand(5, 1, 4, device='cuda', requires_grad=True).log_softmax(2); "
    "text = labels[None, 1:3]"
)


def _trains(layer, inputs):
    return f"layer = {layer}.cuda()", f"layer({inputs}).sum().backward()"


def _steps(optimizer):
    """Makes cases for the second optimizer step, because the first creates its state."""
    return f"opt = torch.optim.{optimizer}; opt.step()", "opt.step()"


CASES = [
    *free(
        _trains("nn.Conv2d(2, 2, 3)", "images"),
        _trains("nn.ConvTranspose2d(2, 2, 3)", "images"),
        _trains("nn.BatchNorm2d(2)", "images"),
        _trains("nn.InstanceNorm2d(2, track_running_stats=True)", "images"),
        _trains("nn.Sequential(nn.GroupNorm(1, 2), nn.LayerNorm(4), nn.RMSNorm(4))", "images"),
        _trains("nn.Sequential(nn.MaxPool2d(2), nn.AdaptiveAvgPool2d(1))", "images"),
        _trains("nn.Sequential(nn.PReLU(), nn.GELU(), nn.Dropout2d())", "images"),
        _trains("nn.FractionalMaxPool2d(2, output_size=2)", "images"),
        _trains("nn.Upsample(scale_factor=2, mode='bilinear')", "images"),
        _trains(_ENCODER, "images[0]"),
        "F.scaled_dot_product_attention(images, images, images, is_causal=True).sum().backward()",
        "F.grid_sample(images, images[..., :2], align_corners=False).sum().backward()",
        setup=_IMAGES,
    ),
    *free(
        _trains("nn.Embedding(3, 2, padding_idx=0, max_norm=1.0)", "labels"),
        _trains("nn.EmbeddingBag(3, 2)", "labels.view(2, 2)"),
        ("rnn = nn.LSTM(5, 2).cuda()", "rnn(grid)[0].sum().backward()"),
        ("rnn = nn.GRU(5, 2).cuda()", "rnn(grid)[0].sum().backward()"),
        "nn.Linear(2, 2, device='cuda')",
        "torch.autograd.grad(leaf.square().sum(), leaf, create_graph=True)",
        "torch.utils.checkpoint.checkpoint(torch.sin, leaf, use_reentrant=False).sum().backward()",
        setup="import torch.utils.checkpoint",
    ),
    *waits(
        READ,
        ("norm = nn.BatchNorm1d(5, momentum=None).cuda()", "norm(grid)"),
        (
            f"encoder = nn.TransformerEncoder({_ENCODER}, 1)",
            "encoder(square[None], mask=square > 1)",
        ),
        "F.gaussian_nll_loss(x, x, x)",
        (
            "net = nn.Transformer(4, 2, 1, 1, 8, batch_first=True, device='cuda')",
            "net(square, square, tgt_mask=square > 1)",
        ),
    ),
    *free(
        "F.cross_entropy(grid, labels)",
        "F.cross_entropy(grid, labels, ignore_index=0, label_smoothing=0.1)",
        "F.cross_entropy(grid, labels, weight=x[:5])",
        "F.cross_entropy(grid, labels, weight=x[:5], label_smoothing=0.1, reduction='sum')",
        "F.cross_entropy(grid, grid.softmax(1), weight=x[:5], label_smoothing=0.1)",
        "F.nll_loss(leaf.view(4, 2), labels % 2).backward()",
        "F.mse_loss(leaf, x).backward()",
        "F.binary_cross_entropy(leaf, x).backward()",
        "F.binary_cross_entropy_with_logits(leaf, x, pos_weight=x).backward()",
        "F.smooth_l1_loss(x, x), F.kl_div(x, x, reduction='sum')",
        "nn.BCEWithLogitsLoss(pos_weight=host_scalar)(leaf, x).backward()",
        "F.binary_cross_entropy_with_logits(x, x, weight=host_scalar)",
        "F.multi_margin_loss(grid, labels)",
        "F.triplet_margin_loss(grid, grid, grid), F.cosine_embedding_loss(grid, grid, x[:4])",
    ),
    *(
        ()
        if torch_is_before("2.13")
        else free(
            "F.linear_cross_entropy(grid, grid, labels, options=options)",
            setup="options = nn.LinearCrossEntropyOptions(batch_chunk_size=2)",
        )
    ),
    *waits(
        SHAPE,
        "F.cross_entropy(grid, labels, weight=x[:5], label_smoothing=0.1)",
        "nn.CrossEntropyLoss(x[:5], label_smoothing=0.2)(grid, labels)",
    ),
    *waits([UPLOAD], "F.ctc_loss(scores, text, [5], [2], reduction='sum')", setup=_CTC),
    *waits([UPLOAD], ("loss = F.ctc_loss(scores, text, [5], [2])", "loss.backward()"), setup=_CTC),
    *waits(
        [DOWNLOAD],
        "F.ctc_loss(scores, text, indices[2:], labels[2:3], reduction='sum')",
        setup=_CTC,
    ),
    *free(
        "nn.utils.rnn.pad_sequence([x, x[:2]])",
        "nn.utils.rnn.pack_padded_sequence(grid, [4, 3, 2, 1, 1])",
    ),
    *waits(
        UPLOAD, "nn.utils.rnn.pack_padded_sequence(grid, [1, 3, 2, 4, 1], enforce_sorted=False)"
    ),
    *free(
        _steps("SGD(ps, momentum=0.9, weight_decay=0.1)"),
        _steps("AdamW(ps, amsgrad=True)"),
        _steps("Adam(ps, foreach=False)"),
        _steps("Adam(ps, fused=True)"),
        _steps("Adam(ps, capturable=True)"),
        _steps("RMSprop(ps)"),
        _steps("Adagrad(ps)"),
        _steps("NAdam(ps)"),
        "net.zero_grad(set_to_none=False)",
        "nn.utils.clip_grad_norm_(ps, 0.1)",
        "nn.utils.clip_grad_value_(ps, 0.1)",
        "net.load_state_dict(net.state_dict())",
        "copy.deepcopy(net), net.cuda(), net.half()",
        "with torch.inference_mode(): net.half()",
        "with torch.autocast('cuda'): net(grid).float().sum().backward()",
        setup=_NET,
    ),
    *waits(
        READ,
        "nn.utils.clip_grad_norm_(ps, 0.1, error_if_nonfinite=True)",
        (
            "plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(torch.optim.SGD(ps))",
            "plateau.step(total)",
        ),
        (
            "scaler = torch.amp.GradScaler(); opt = torch.optim.AdamW(ps); scaler.scale(total)",
            "scaler.step(opt); scaler.update()",
        ),
        ("scaler = torch.amp.GradScaler(); scaler.scale(total)", "scaler.get_scale()"),
        setup=_NET,
    ),
    *free(
        (
            "scaler = torch.amp.GradScaler(); opt = torch.optim.AdamW(ps, fused=True)",
            "scaler.scale(net(grid).sum()).backward(); scaler.step(opt); scaler.update()",
        ),
        setup=_NET,
    ),
    *waits([DOWNLOAD] * 2, "torch.save(net.state_dict(), io.BytesIO())", setup=_NET),
    *waits([UPLOAD] * 2, "net.load_state_dict(nn.Linear(5, 3).state_dict())", setup=_NET),
]

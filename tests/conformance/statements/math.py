"""Linear algebra, random numbers and distributions."""

from conformance.table import (
    CHECK,
    DOWNLOAD,
    EXPLICIT,
    READ,
    UPLOAD,
    free,
    refused,
    torch_is_before,
    waits,
)

_STD_CHECK = [CHECK] if torch_is_before("2.14") else []
_COMPLEX = "z = torch.diag(x[:3]).cfloat().requires_grad_()"

CASES = [
    *waits(
        CHECK,
        "square.inverse()",
        "torch.linalg.solve(square, grid)",
        "torch.linalg.cholesky(square)",
        "torch.linalg.lu_factor(square)",
        "torch.linalg.ldl_factor(square)",
        "torch.linalg.matrix_power(square, -1)",
        "torch.linalg.cholesky_ex(square, check_errors=True)",
        "torch.linalg.solve_ex(square, grid, check_errors=True)",
        "torch.linalg.svd(grid)",
        "torch.svd(grid)",
        "torch.linalg.eigvalsh(square)",
        "torch.linalg.eig(square)",
        "torch.linalg.eigvals(square)",
        "torch.linalg.lstsq(square, grid)",
        "torch.linalg.pinv(grid)",
        "torch.linalg.matrix_rank(grid)",
        "torch.linalg.cond(square)",
        "torch.linalg.matrix_norm(grid, 2)",
        "torch.linalg.norm(grid, 'nuc')",
        "with torch.inference_mode(): torch.linalg.inv(square)",
    ),
    *(
        ()
        if torch_is_before("2.14")
        else waits(CHECK, "torch.linalg.polar(square)", "torch.linalg.matrix_sqrth(square)")
    ),
    *waits(DOWNLOAD, "torch.matrix_exp(square)"),
    *waits(
        EXPLICIT,
        (
            "ld, pivots, _ = torch.linalg.ldl_factor_ex(square)",
            "torch.linalg.ldl_solve(ld, pivots, grid)",
        ),
    ),
    *free(
        "torch.linalg.cholesky_ex(square)",
        "torch.linalg.lu_factor_ex(square)",
        "torch.linalg.ldl_factor_ex(square)",
        "torch.linalg.inv_ex(square.expand(40, 4, 4))",
        "torch.linalg.solve_ex(square * leaf[0], grid)[0].sum().backward()",
        "square.det(), square.slogdet(), square.logdet()",
        "torch.linalg.matrix_power(square, 3)",
        "torch.matrix_exp(square[:1, :1])",
        "torch.linalg.solve_triangular(square, grid, upper=True)",
        "grid.norm(), torch.linalg.matrix_norm(grid), F.normalize(grid)",
        "torch.linalg.cross(x[:3], x[3:6])",
        "torch.einsum('ij,jk', square, grid), x @ x, x.outer(x)",
    ),
    *free(
        "torch.linalg.qr(grid)",
        "torch.cholesky_solve(grid, square)",
        "torch.cholesky_inverse(square)",
        "torch.linalg.inv_ex(torch.eye(17, device='cuda').expand(16, 17, 17))",
        "torch.linalg.det(torch.eye(128, device='cuda').expand(2, 128, 128))",
        "torch.linalg.det(torch.eye(200, device='cuda'))",
    ),
    *waits(
        EXPLICIT,
        "torch.linalg.lu_factor_ex(grid)",
        "torch.linalg.lu_factor_ex(grid.expand(2, 4, 5))",
        "torch.linalg.inv_ex(torch.eye(17, device='cuda').expand(17, 17, 17))",
        "torch.linalg.det(torch.eye(129, device='cuda').expand(2, 129, 129))",
        "torch.linalg.ldl_factor_ex(square.cfloat(), hermitian=True)",
    ),
    *waits(
        CHECK,
        ("vectors = torch.linalg.eigh(z)[1]", "vectors.abs().sum().backward()"),
        setup=_COMPLEX,
    ),
    *waits(
        [CHECK] * 2,
        ("vectors = torch.linalg.eig(z)[1]", "vectors.abs().sum().backward()"),
        setup=_COMPLEX,
    ),
    *waits(
        READ,
        ("u = torch.linalg.svd(z)[0]", "u.abs().sum().backward()"),
        ("u, _, v = torch.linalg.svd(z)", "(u @ v).abs().sum().backward()"),
        setup=_COMPLEX,
    ),
    *free(
        ("values = torch.linalg.eigh(z)[0]", "values.sum().backward()"),
        ("values = torch.linalg.svd(z)[1]", "values.sum().backward()"),
        setup=_COMPLEX,
    ),
    *refused(
        "depends on this",
        ("vectors = torch.linalg.eig(z)[1]", "vectors.imag.sum().backward()"),
        ("u = torch.linalg.svd(z)[0]", "u.imag.sum().backward()"),
        setup=_COMPLEX,
    ),
    *refused("other than `gels`", "torch.linalg.lstsq(square, grid, driver='gelsd')"),
    *waits(
        _STD_CHECK,
        "torch.normal(0.0, x)",
        "torch.normal(x, x, out=torch.empty_like(x))",
        "dist.Normal(x, x, validate_args=False).sample()",
        changed=True,
    ),
    *free(
        "torch.normal(x, 0.5), torch.normal(0.0, 1.0, (3,), device='cuda')",
        "torch.rand_like(x), torch.randint(5, (3,), device='cuda')",
        "torch.randperm(8, device='cuda')",
        "x.uniform_(), x.normal_(), x.exponential_(), x.random_(5), x.geometric_(0.5)",
        "torch.bernoulli(x), torch.poisson(x), torch.binomial(x * 9, x)",
        "torch.empty_like(x).bernoulli_(x), x.bernoulli_(0.5)",
        "torch.multinomial(x, 3), torch.multinomial(grid, 9, replacement=True)",
        "torch.rand(2, device='cuda', generator=torch.Generator('cuda').manual_seed(1))",
        "F.dropout(x), F.rrelu(x, training=True), F.gumbel_softmax(grid, hard=True)",
    ),
    *waits(
        CHECK,
        "dist.Categorical(logits=grid)",
        "dist.Bernoulli(x)",
        "dist.Exponential(x)",
        ("normal = dist.Normal(x, x)", "normal.log_prob(x)"),
        ("policy = dist.Categorical(grid)", "policy.log_prob(labels)"),
    ),
    *waits([CHECK] * 2, "dist.Gamma(x, x)"),
    # A Python number among a distribution's arguments becomes a tensor on the device.
    *waits(UPLOAD, "dist.Normal(x, 1.0, validate_args=False)"),
    *waits([UPLOAD, CHECK, CHECK], "dist.Normal(x, 1.0)"),
    *free(
        "dist.Categorical(logits=grid, validate_args=False).log_prob(labels)",
        "dist.Normal(x, x, validate_args=False).rsample()",
        "dist.Gamma(x, x, validate_args=False).sample()",
        "dist.Dirichlet(x, validate_args=False).sample()",
        ("policy = dist.Categorical(grid)", "policy.sample(), policy.entropy()"),
        ("normal = dist.Normal(x, x)", "dist.kl_divergence(normal, normal)"),
        "dist.Normal(host, host).log_prob(host)",
    ),
]

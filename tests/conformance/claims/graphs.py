"""Claims from lesson 17: what a CUDA graph capture refuses, and what a replay costs.

The values that a replay computes cannot be checked here.
"""

from conformance.claim import Claim
from conformance.claims._lessons import cells

START = "x, graph = torch.ones(4, 3, device=device), torch.cuda.CUDAGraph()\n"
SPOILED = "operation failed due to a previous error during capture"
UNCAPTURED = "without a preceding successful capture|must have been called before"
PAGEABLE = "Cannot copy between CPU and CUDA tensors during CUDA graph capture"


def given(setup="", *answers):
    return cells("17_cuda_graphs", "given_warm_up", *answers) + START + setup


def captured(*lines):
    return "with torch.cuda.graph(graph):\n" + "".join(f"    {line}\n" for line in lines)


def refused(name, line, error, setup=""):
    return Claim(name, captured("x + 1", line), START + setup, error=error, warm=False)


FIRST_ERROR = f"""
try:
    {captured("    x.sum().item()")}
except RuntimeError as error:
    raise error.__context__
"""
ADAM = """
x.requires_grad_().grad = torch.ones_like(x)
optimizer = torch.optim.Adam([x], capturable={})
optimizer.step()
"""
STATS = """
losses = x[0]
stats = {"total": x.sum(), "count": x.long().sum(), "worst": x.max()}
"""
SCHEDULE = """
def update(lr):
    x.sub_(lr * x)
run = with_schedule(update)
"""
TRAINING = """
model = nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, 3)).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
step = graphed_training(model, F.mse_loss, optimizer)
step(x, x)
"""
SETTLED = captured("y = settle(x)")
BUCKETS = "run = bucketed(settle, x, [8, 2, 4])"

CLAIMS = [
    Claim("twenty kernels", "settle(x)", given(), waits=0, launches=20),
    Claim("a capture waits", SETTLED, given(), waits=True),
    Claim("a replay", "graph.replay()", given(SETTLED), waits=0, launches=1),
    Claim("the first error", FIRST_ERROR, START, error="operation not permitted when", warm=False),
    refused("a branch", "bool(x.sum() > 100)", SPOILED),
    refused("a mask", "x[x.isfinite()]", SPOILED),
    refused("a synchronize", "torch.cuda.synchronize()", SPOILED),
    refused("a download", "x.cpu()", PAGEABLE),
    refused("a list", "x.tolist()", PAGEABLE),
    refused("a constant", "torch.tensor(0.0, device=device)", PAGEABLE),
    refused("a non-blocking upload", "torch.ones(2).to(device, non_blocking=True)", PAGEABLE),
    refused("plain Adam", "optimizer.step()", "capturable is False", ADAM.format(False)),
    Claim("capturable Adam", captured("optimizer.step()"), START + ADAM.format(True)),
    Claim("a host scalar", captured("x -= rate * x"), START + "rate = torch.tensor(10.0)"),
    Claim("no capture", "graph.replay()", START, error=UNCAPTURED, warm=False),
    Claim(
        "three batches",
        "replay_all(graph, x, y, [batch] * 3)",
        given(SETTLED + "batch = x + 1", "replay_all"),
        waits=0,
        launches=9,
    ),
    Claim("a tally", captured("tally(stats, losses)"), given(STATS, "tally")),
    Claim("a new rate", "run(0.5)", given(SCHEDULE, "with_schedule"), waits=0, launches=2),
    Claim("a padded batch", "run(x[:3])", given(BUCKETS, "bucketed"), waits=0, launches=3),
    Claim("a step", "step(x, x)", given(TRAINING, "graphed_training"), waits=0, launches=4),
    Claim("a short step", "step(x[:2], x[:2])", given(TRAINING, "graphed_training"), waits=0),
]

"""Which streams belong to a capture, what it forbids, and the memory pool of a graph.

The allocator and autograd are torch's own. The errors of streams and events come from the hollow
runtime, which follows the CUDA programming guide.
"""

import textwrap

from conformance.claim import Claim

START = """
cuda, MB = torch.cuda, 2**20
x, graph = torch.ones(4, 3, device=device), cuda.CUDAGraph()
side, third, event = cuda.Stream(), cuda.Stream(), cuda.Event(enable_timing=True)
event.record()

def block(size):
    return torch.ones(size * MB, dtype=torch.uint8, device=device)

def capture(function, **options):
    graph = cuda.CUDAGraph()
    with cuda.graph(graph, **options):
        result = function()
    return graph, result

def reserved():
    cuda.empty_cache()
    return cuda.memory_reserved() // (10 * MB) * 10

def limit(size):
    cuda.set_per_process_memory_fraction(size * MB / cuda.mem_get_info()[1])
"""
FIRST_ERROR = """
try:
    with cuda.graph(graph, capture_error_mode={mode!r}):
        main = cuda.current_stream()
        x + 1
{body}
except RuntimeError as error:
    raise error.__context__ or error
"""
FORK = "side.wait_stream(main)\nwith cuda.stream(side): y = x * 2\n"
JOIN = "main.wait_stream(side)\n"
ONWARD = "third.wait_stream(side)\nwith cuda.stream(third): z = y * 2\n"
UNJOINED = "capturing stream has unjoined work"
UNCAPTURED = "dependency created on uncaptured work"
NOT_PERMITTED = "operation not permitted when stream is capturing"
CAPTURED_EVENT = "an event last recorded in a capturing stream"


def inside(name, body, error=None, mode="global", after=""):
    statement = FIRST_ERROR.format(mode=mode, body=textwrap.indent(body, " " * 8)) + after
    return Claim(name, statement, START, error=error, warm=False)


def program(name, statement, error=None, setup="", **figures):
    return Claim(name, statement, START + setup, error=error, warm=False, **figures)


STREAMS = [
    inside("a fork and a join", FORK + JOIN),
    inside("no join", FORK, UNJOINED),
    inside("a fork with no work", "side.wait_stream(main)"),
    inside("work after the join", FORK + JOIN + "with cuda.stream(side): y + 1", UNJOINED),
    inside("a join through a third stream", FORK + ONWARD + "main.wait_stream(third)"),
    inside("a third stream left out", FORK + ONWARD + JOIN, UNJOINED),
    inside("events", "side.wait_event(main.record_event())\nwith side: x * 2\n" + JOIN),
    inside("an early event", "side.wait_stream(main)\ne = side.record_event()\n"
           "with side: x * 2\ne.wait()", UNJOINED),
    inside("a stream outside it", "with side: assert not cuda.is_current_stream_capturing()"),
    inside("a stream that joined", FORK + "with side: assert cuda.is_current_stream_capturing()\n"
           + JOIN, after="with side: assert not cuda.is_current_stream_capturing()"),
    inside("a join with no fork", "with side: x * 2\n" + JOIN, UNCAPTURED),
    inside("an event from before", "event.wait()", UNCAPTURED),
    inside("an event never recorded", "cuda.Event().wait()\nassert cuda.Event().query()"),
    inside("the default stream", "cuda.default_stream().wait_stream(main)", "legacy stream"),
    inside("a wait for a joined stream", FORK + "side.synchronize()", NOT_PERMITTED, "relaxed"),
    inside("a wait for another stream", "side.synchronize()", NOT_PERMITTED),
    inside("a query of another event", "event.query()", NOT_PERMITTED, "thread_local"),
    inside("a relaxed wait", "side.synchronize()\nevent.synchronize()", mode="relaxed"),
    inside("a relaxed wait for the device", "cuda.synchronize()", NOT_PERMITTED, "relaxed"),
    inside("a captured event", "main.record_event().synchronize()", CAPTURED_EVENT),
    inside("a captured timer", "event.record()", CAPTURED_EVENT, after="event.elapsed_time(event)"),
    inside("an event used again", "event.record()", after="event.record()\nevent.synchronize()"),
    inside("an unknown mode", "pass", "Unknown capture error mode", "strict"),
    inside("emptying the cache", "cuda.empty_cache()"),
    inside("a backward pass over a fork", "x.requires_grad_()\n" + FORK + JOIN
           + "(y + x).sum().backward()"),
]  # fmt: skip

SIX = "graphs = [capture(lambda: block(100).max(), pool={}) for _ in range(6)]\n"
POOLS = [
    program("six pools", SIX.format(None) + "assert reserved() == 610, reserved()"),
    program("six pools in 400 MB", SIX.format(None), "OutOfMemoryError", "limit(400)"),
    program(
        "one pool in 400 MB",
        SIX.format("pool") + "assert reserved() == 100, reserved()",
        setup="limit(400)\npool = cuda.graph_pool_handle()",
    ),
    program(
        "another graph's pool",
        "first, _ = capture(lambda: block(100).max())\n"
        + SIX.format("first.pool()")
        + "assert reserved() == 100",
    ),
    program(
        "one pool on two streams",
        """
        first, _ = capture(lambda: block(100).max(), stream=side)
        second, _ = capture(lambda: block(100).max(), stream=third, pool=first.pool())
        assert reserved() == 200
        """,
    ),
    program(
        "a pool serves no other tensor",
        """
        first, _ = capture(lambda: block(100).max(), stream=side)
        with side:
            kept = block(100)
        assert reserved() == 200 and cuda.memory_allocated() // MB == 100
        """,
    ),
    program(
        "a capture takes nothing from the cache",
        """
        with side:
            block(100)
            graph.capture_begin()
            block(100)
            graph.capture_end()
        assert cuda.memory_reserved() // (100 * MB) == 2
        assert reserved() == 100
        """,
    ),
    program(
        "a capture cannot empty the cache",
        """
        with side:
            block(100)
            graph.capture_begin()
            try:
                block(100)
            finally:
                graph.capture_end()
        """,
        "OutOfMemoryError",
        "limit(150)",
    ),
    program(
        "a pool goes with its last graph and tensor",
        """
        first, kept = capture(lambda: (block(200), block(100))[1])
        second, _ = capture(lambda: x + 1, pool=first.pool())
        del first
        assert reserved() == 300
        second.reset()
        assert reserved() == 100
        del kept
        assert reserved() == 0
        """,
    ),
    program(
        "a replay allocates nothing",
        "first.replay()",
        setup="first, _ = capture(lambda: block(100).max())",
        peak=0,
    ),
    program(
        "graphed callables",
        "model(x).sum().backward()",
        setup="model = cuda.make_graphed_callables(nn.Linear(3, 3).cuda(), (x.clone(),))",
        waits=0,
    ),
]

STALE = """
model = nn.Linear(3, 3).cuda()
with cuda.stream({}):
    loss = model(x).sum()
    loss.backward()
"""
BACKWARD = "capture(lambda: model(x).sum().backward())"
WARM_UP = [
    program("a loss kept from the default stream", BACKWARD, "stale reference", STALE.format(None)),
    program("a loss kept from a side stream", BACKWARD, setup=STALE.format("side")),
    program("no loss kept", BACKWARD, setup=STALE.format(None) + "del loss"),
]

CLAIMS = STREAMS + POOLS + WARM_UP

"""The public functions of torch.cuda: what each returns, and what it raises.

Each line is one claim, and an indented line continues it. Its last part is an expression, whose
value or type of error must be the same on both sides. test_cuda_api.py checks that no public name
is left out.
"""

from conformance.claim import Claim

SETUP = """
import inspect
cuda, accelerator, MB = torch.cuda, torch.accelerator, 2**20
x = torch.ones(4, device=device)

def block(size):
    return torch.empty(size, dtype=torch.uint8, device=device)

def draw(generator=None, where=device):
    return torch.rand(4, device=where, generator=generator).tolist()

def within(context, function):
    with context:
        return function()

def change(figure, function):
    before = cuda.memory_stats()[figure]
    kept = function()
    return cuda.memory_stats()[figure] - before

def public(value):
    return [name for name in dir(value) if not name.startswith("_")]

cuda.empty_cache()
"""
STATEMENT = """
try:
    {}
except NotImplementedError:
    raise
except Exception as error:
    answer = type(error).__name__.replace("Accelerator", "Runtime")  # Its base class.
finally:
    cuda.set_device(0)
    cuda.set_stream(cuda.default_stream())
"""

DEVICES = """
cuda.is_available(), cuda.device_count(), cuda.current_device(), cuda.init(), cuda.is_initialized()
cuda.is_bf16_supported(), cuda.is_bf16_supported(including_emulation=False),
    cuda.is_tf32_supported()
cuda.get_device_capability(), cuda.get_device_capability("cuda:1")
cuda.get_device_capability(2)
cuda.get_device_capability("cpu")
cuda.get_device_name() == cuda.get_device_properties(0).name
cuda.get_device_name(2)
cuda.get_device_name(-1)
cuda.get_device_properties("cpu")
cuda.get_device_properties(device).total_memory == cuda.mem_get_info()[1]
[(name, type(getattr(cuda.get_device_properties(), name)).__name__) for name in
    public(cuda.get_device_properties()) if name != "uuid"]
"sm_80" in cuda.get_arch_list(), "code=sm_80" in cuda.get_gencode_flags()
type(cuda.can_device_access_peer(device=0, peer_device=1))
cuda.can_device_access_peer(0, 2)
cuda.set_device(1); cuda.current_device(), torch.ones(1, device="cuda").device
cuda.set_device("cuda:1"); cuda.current_device()
cuda.set_device(-1); cuda.current_device()
cuda.set_device(2)
cuda.set_device("cuda")
cuda.set_device("cpu")
within(cuda.device(1), cuda.current_device), cuda.current_device()
within(cuda.device(None), cuda.current_device), within(cuda.device(-1), cuda.current_device)
cuda.set_device(1); within(cuda.device(device), cuda.current_device)
within(cuda.device("cpu"), cuda.current_device)
within(cuda.device(2), cuda.current_device)
within(cuda.device_of(x.to(1)), cuda.current_device)
within(cuda.device_of(torch.ones(1)), cuda.current_device)
cuda.synchronize(), cuda.synchronize(1), cuda.synchronize("cuda:0"), cuda.synchronize(device)
cuda.synchronize(-1)
cuda.synchronize("cpu")
cuda.ipc_collect()
cuda.set_sync_debug_mode("warn"); mode = cuda.get_sync_debug_mode(); cuda.set_sync_debug_mode(0);
    mode
cuda.set_sync_debug_mode("loud")
cuda.set_sync_debug_mode(3)
cuda.nvtx.range_push("a"), cuda.nvtx.range_pop(), cuda.nvtx.mark("b");
    within(cuda.nvtx.range("c"), int)
cuda.profiler.start(), cuda.profiler.stop(), within(cuda.profiler.profile(), int)
cuda.FloatTensor(2, 3).shape, cuda.LongTensor([1]).device, isinstance(x, cuda.FloatTensor)
[getattr(cuda, name)(1).type() for name in sorted(cuda.__all__) if name.endswith("Tensor")]
"""
STREAMS = """
cuda.current_stream() == cuda.default_stream(), cuda.current_stream() == cuda.default_stream(1)
repr(cuda.default_stream()), cuda.default_stream(1).device, cuda.default_stream().cuda_stream
cuda.current_stream("cpu")
cuda.default_stream(2)
s = cuda.Stream(); s.device, s.device_index, s.device_type, s.priority, s.query(), s.is_capturing()
s = cuda.Stream();
    s == s, s == cuda.Stream(), s == None, len({s, s}), s.native_handle == s.cuda_stream
cuda.Stream(1).device, cuda.Stream(device="cuda:1").device, cuda.Stream(-1).device
cuda.Stream("cpu")
cuda.Stream(2)
[cuda.Stream(priority=level).priority for level in (1, 0, -1, -2, -99)],
    cuda.Stream.priority_range()
s = cuda.Stream(); [cuda.Stream() == s for _ in range(32)].index(True)
s = cuda.Stream();
    cuda.Stream(stream_id=s.stream_id, device_index=0, device_type=s.device_type) == s
s = cuda.Stream(1);
    within(cuda.stream(s), lambda: (cuda.current_device(), cuda.current_stream() == s))
s = cuda.Stream();
    within(cuda.StreamContext(s), cuda.current_stream) == s, cuda.current_stream() == s
s = cuda.Stream();
    within(s, cuda.current_stream) == s, within(cuda.stream(None), cuda.current_stream) == s
s = cuda.Stream(1); cuda.set_stream(s); cuda.current_device(), cuda.current_stream(1) == s
cuda.set_stream(None), cuda.is_current_stream_capturing()
cuda.Stream().wait_stream(cuda.Stream(1)), cuda.Stream().synchronize()
x.record_stream(cuda.Stream()), x.record_stream(torch.Stream("cuda"))
isinstance(cuda.Stream(), torch.Stream), isinstance(cuda.Event(), torch.Event)
torch.Stream().device, torch.Stream("cuda:1").device, torch.Stream(device, priority=-1).device
s = torch.Stream("cpu");
    s.device, s.stream_id, isinstance(s, torch.Stream), isinstance(s, cuda.Stream)
s = torch.Stream(device="cpu"); s.synchronize(), s.query()
e = cuda.Event(); e.device, e.query(), e.synchronize(), e.wait(), e.cuda_event, repr(e)
e = cuda.Event(); e.record(); e.synchronize(); e.device, e.query(), e.cuda_event != 0
e = cuda.Event(); e.record(cuda.Stream(1)); cuda.current_stream().wait_event(e); e.device
e = cuda.Event(); e.record(); e.record(cuda.Stream(1))
e = cuda.Event(); cuda.Stream().record_event(e) is e
e = cuda.Event(); e.record(); e.synchronize(); e.elapsed_time(e)
e = cuda.Event(True); e.elapsed_time(e)
e = cuda.Event(True); e.record(); e.synchronize(); type(e.elapsed_time(e))
cuda.Event(timing=True)
e = torch.Event(enable_timing=True); e.record(); e.synchronize();
    type(e.elapsed_time(e)), e.device.type
torch.Event("cpu").device, torch.Event("cuda").device
cuda.graph_pool_handle() == cuda.graph_pool_handle(), len(cuda.graph_pool_handle())
cuda.CUDAGraph().replay()
cuda.CUDAGraph().pool()
cuda.CUDAGraph().reset()
cuda.CUDAGraph().capture_begin()
g = cuda.CUDAGraph(); r = torch.Generator(device); g.register_generator_state(r); y =
    within(cuda.graph(g), lambda: torch.rand(4, device=device, generator=r)); g.replay();
    y.shape
cuda.make_graphed_callables(torch.relu, (x,))(x).shape
"""
RANDOM = """
cuda.initial_seed(); cuda.manual_seed(7); cuda.initial_seed(), torch.initial_seed()
cuda.manual_seed_all(7); cuda.initial_seed(), torch.initial_seed()
torch.manual_seed(7); cuda.initial_seed()
cuda.manual_seed(7); first = draw(); cuda.manual_seed(7); first == draw(), first == draw()
first = draw(where="cpu"); torch.manual_seed(0); cuda.manual_seed(7); draw();
    first == draw(where="cpu")
first = draw(where="cpu"); cuda.manual_seed(0); first == draw(where="cpu")
cuda.seed(); cuda.initial_seed() == 0, torch.initial_seed()
cuda.seed_all(); cuda.initial_seed() == 0, torch.initial_seed()
cuda.manual_seed(7); cuda.get_rng_state(), cuda.get_rng_state(0).dtype
[state.shape for state in cuda.get_rng_state_all()]
draw(); state = cuda.get_rng_state().clone(); first = draw(); cuda.set_rng_state(state);
    first == draw()
states = cuda.get_rng_state_all(); first = draw(); cuda.set_rng_state_all(states); first == draw()
state = cuda.get_rng_state(); first = draw(where="cpu"); cuda.set_rng_state(state);
    first == draw(where="cpu")
state = cuda.get_rng_state(); draw(); torch.equal(state, cuda.get_rng_state())
state = torch.tensor([5] + [0] * 7 + [8] + [0] * 7).byte(); cuda.set_rng_state(state);
    cuda.get_rng_state(), cuda.initial_seed()
cuda.set_rng_state(torch.zeros(3, dtype=torch.uint8))
cuda.set_rng_state(cuda.get_rng_state().float())
cuda.set_rng_state(cuda.get_rng_state().cuda())
within(torch.random.fork_rng(), draw) == draw()
[generator.device for generator in cuda.default_generators],
    isinstance(cuda.default_generators[0], torch.Generator)
cuda.default_generators[0].manual_seed(7); first = draw(); cuda.manual_seed(7);
    first == draw(cuda.default_generators[0])
torch.equal(cuda.default_generators[0].get_state(), cuda.get_rng_state())
draw(cuda.default_generators[0], "cpu")
draw(torch.Generator())
g = torch.Generator("cuda").manual_seed(7);
    g.device, g.initial_seed(), g.get_offset(), g.get_state()
g = torch.Generator("cuda"); draw(g); other = torch.Generator("cuda").set_state(g.get_state());
    draw(g) == draw(other)
g = torch.Generator("cuda"); draw(g); offset = g.get_offset(); first = draw(g);
    g.set_offset(offset); first == draw(g), offset % 4
torch.Generator("cuda").set_offset(3)
g = torch.Generator("cuda"); draw(g); other = g.clone_state();
    other.device.type, draw(g) == draw(other)
import copy; g = torch.Generator("cuda"); draw(g); other = copy.deepcopy(g);
    other.device.type, draw(g) == draw(other)
"""
MEMORY = """
change("allocated_bytes.all.current", lambda: [block(size) for size in (0, 1, 513, 3 * MB)])
[change(f"{name}.{pool}.current", lambda: (block(100), block(100), block(3 * MB))) for name in
    ("allocation", "active", "requested_bytes", "active_bytes") for pool in ("all",
    "small_pool", "large_pool")]
[change(f"allocated_bytes.large_pool.{figure}", lambda: block(4 * MB).shape) for figure in
    ("current", "allocated", "freed")]
y = block(3 * MB); [cuda.memory_stats()[f"{name}.large_pool.current"] for name in ("segment",
    "reserved_bytes", "inactive_split", "inactive_split_bytes")]
change("num_device_alloc", lambda: block(30 * MB).shape), change("num_device_free",
    cuda.empty_cache)
list(cuda.memory_stats())
accelerator.memory_stats()["allocation.all.current"] == cuda.memory_stats()["active.all.current"]
cuda.memory_stats_as_nested_dict()["segment"]["large_pool"]["current"]
block(30 * MB); cuda.reset_accumulated_memory_stats();
    cuda.memory_stats()["allocation.all.freed"], cuda.max_memory_allocated() // MB
[line[:24] for line in cuda.memory_summary(abbreviated=True).splitlines()]
before = cuda.memory_allocated(); y = block(30 * MB);
    cuda.memory_allocated() - before, cuda.memory_allocated(1), cuda.memory_allocated("cuda:1")
cuda.memory_allocated("cpu")
cuda.memory_allocated(2)
before = cuda.memory_reserved(); block(30 * MB);
    cuda.memory_reserved() - before, cuda.memory_cached() - before
block(30 * MB); cuda.empty_cache(); cuda.max_memory_reserved() - cuda.memory_reserved(),
    cuda.max_memory_cached() - cuda.memory_reserved()
block(30 * MB); cuda.reset_peak_memory_stats(); cuda.max_memory_allocated() ==
    cuda.memory_allocated() == cuda.memory_stats()["allocated_bytes.all.peak"]
block(30 * MB); cuda.reset_max_memory_allocated(); cuda.max_memory_allocated() // MB
block(30 * MB); cuda.empty_cache(); cuda.reset_max_memory_cached();
    cuda.max_memory_reserved() == cuda.memory_reserved()
before = cuda.mem_get_info()[0]; y = block(30 * MB); before - cuda.mem_get_info()[0]
cuda.get_allocator_backend(), cuda.get_per_process_memory_fraction()
cuda.set_per_process_memory_fraction(0.5, 1); cuda.get_per_process_memory_fraction(1)
cuda.set_per_process_memory_fraction(1)
cuda.set_per_process_memory_fraction(1.5)
block(2**40)
"""
ACCELERATOR = """
accelerator.is_available(), accelerator.device_count(), accelerator.current_accelerator()
accelerator.set_device_index(1); accelerator.current_device_index(), cuda.current_device()
accelerator.set_device_idx("cuda:1"); accelerator.current_device_idx()
within(accelerator.device_index(1), cuda.current_device), accelerator.synchronize()
s = torch.Stream(); accelerator.set_stream(s); accelerator.current_stream() == s
accelerator.memory_allocated() == cuda.memory_allocated(), accelerator.memory_reserved(1)
accelerator.get_memory_info() == cuda.mem_get_info()
"""


# Where the simulator differs from CUDA on purpose. docs/conformance.md lists the same.
DIFFERENCES = {
    "cuda.empty_cache()": "It counts as a wait even if the cache is empty.",
    'draw(); first = draw(where="cpu"); torch.manual_seed(0); first == draw(where="cpu")': (
        "The device draws from the host's generator, so that it gives the values of a CPU run."
    ),
    "cuda.manual_seed(7); cuda.set_device(1); cuda.initial_seed()": "Devices share a generator.",
    "draw(); cuda.default_generators[0].get_offset()": "An offset is a hash, and counts nothing.",
    '"reserved_bytes_by_private_pools" in cuda.memory_stats_as_nested_dict()': "It is not counted.",
}


def claim(line):
    *steps, last = line.split("; ")
    statement = STATEMENT.format("; ".join([*steps, f"answer = {last}"]))
    return Claim(line, statement, SETUP, warm=False, simulated=line not in DIFFERENCES)


TEXT = (DEVICES + STREAMS + RANDOM + MEMORY + ACCELERATOR).replace("\n    ", " ")
CLAIMS = [claim(line) for line in (*TEXT.splitlines(), *DIFFERENCES) if line]

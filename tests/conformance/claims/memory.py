"""Lesson 15: what fills the device, and how the caching allocator places it."""

from conformance.claim import Claim
from conformance.claims._lessons import cells

MIB = 2**20
GIVEN = "import gc\nfrom torch.utils.checkpoint import checkpoint\n" + cells(
    "15_memory", "given_tools", "given_reserved_after"
)
# The lesson isolates these programs on the second GPU. The CUDA build is run with only one.
GIVEN = GIVEN.replace("cuda:1", "cuda:0").replace("memory_reserved(1)", "memory_reserved()")


def given(setup="", *answers):
    return GIVEN + cells("15_memory", *answers) + setup


def model(depth, rows, width):
    return f"model, x = make_model({depth}, {width}), torch.ones({rows}, {width}, device=device)\n"


def program(text):
    """As the lesson's test spells one: a40 allocates, -a frees, and ! empties the cache."""
    steps = {"!": lambda word: ("empty_cache", "", 0), "-": lambda word: ("free", word[1], 0)}
    return [
        steps.get(word[0], lambda word: ("alloc", word[0], int(word[1:])))(word)
        for word in text.split()
    ]


HELD = """
before = torch.cuda.memory_allocated()
loss = model(x).sum()
assert round((torch.cuda.memory_allocated() - before) / MiB) == 8
"""
ADAM = """
before = torch.cuda.memory_allocated()
model = make_model(8, 256)
optimizer = torch.optim.Adam(model.parameters())
for _ in range(2):
    optimizer.zero_grad()
    model(x).sum().backward()
    optimizer.step()
assert torch.cuda.memory_allocated() - before == lasting_bytes(model) == 8 * MiB
"""
TRACEBACK = """
def attempt():
    scratch = torch.empty(12 * MiB, dtype=torch.uint8, device=device)
    return scratch.new_empty(2**40)
start = torch.cuda.memory_allocated()
try:
    attempt()
except torch.OutOfMemoryError:
    inside = torch.cuda.memory_allocated() - start
assert (inside, torch.cuda.memory_allocated()) == (12 * MiB, start)
"""
LIMITED = """
torch.cuda.empty_cache()
limit = torch.cuda.memory_reserved() + 40 * MiB
torch.cuda.set_per_process_memory_fraction(limit / torch.cuda.mem_get_info()[1])
try:
    reserved_after({})
finally:
    torch.cuda.set_per_process_memory_fraction(1.0)
"""
# No program has two equally good free blocks, because a GPU would choose by address.
PROGRAMS = [
    "a40 -a b10 !",
    "a40 -a b10 c30 d10",
    "a20 b20 -a -b c40",
    "a30 b12 -a -b c10 d30",
    "a36 -a b12 c12 d12 -b -d -c e36",
    "a40 -a b16 c10 -b d20",
    "a40 b20 -a c10 -b ! -c ! a12",
]
BACKWARD = "model(x).sum().backward()"
EACH_BLOCK = """
for block in model:
    x = checkpoint(block, x, use_reentrant=False)
x.sum().backward()
"""
BATCH = "x = torch.ones(768, 256, device=device)"
ONE_PIECE = "(F.mse_loss(model(x[:1024]), y[:1024]) / 3).backward()"
PIECES = model(6, 2500, 16) + "y = x.clone()"
SEQUENCES = model(6, 1024, 16) + "sequences = [x.clone() for _ in range(8)]"
LEAN = "lean_forward(model, x).sum().backward()"

CLAIMS = [
    Claim("a loss holds the activations", HELD, given(model(8, 2048, 128)), waits=0, peak=9 * MIB),
    Claim("Adam holds four copies", ADAM, given(BATCH, "lasting_bytes"), peak=...),
    Claim("a traceback holds its variables", TRACEBACK, given(), peak=12 * MIB, warm=False),
    Claim("embeddings", "embed_all(model, sequences)", given(SEQUENCES, "embed_all"), peak=...),
    Claim("a large batch", BACKWARD, given(model(8, 2048, 128)), peak=...),
    Claim("a small batch", BACKWARD, given(model(8, 512, 128)), peak=...),
    Claim("one piece", ONE_PIECE, given(PIECES), peak=...),
    Claim(
        "accumulation",
        "backward_in_pieces(model, x, y, 1024)",
        given(PIECES, "backward_in_pieces"),
        waits=0,
        peak=...,
    ),
    Claim("sixteen blocks", BACKWARD, given(model(16, 8192, 32)), peak=17 * MIB),
    Claim("a checkpoint on each", EACH_BLOCK, given(model(16, 8192, 32)), peak=18 * MIB),
    Claim("36 blocks", BACKWARD, given(model(36, 2048, 8)), peak=...),
    Claim("36 in groups", LEAN, given(model(36, 2048, 8), "lean_forward"), waits=0, peak=...),
    Claim("64 blocks", BACKWARD, given(model(64, 2048, 4)), peak=65 * 2**15),
    Claim("64 in groups", LEAN, given(model(64, 2048, 4), "lean_forward"), peak=...),
    Claim(
        "the toy allocator",
        "for each in programs:\n    assert reserved_after(each) == toy_allocator(each), each",
        given(f"programs = {[program(text) for text in PROGRAMS]}", "toy_allocator"),
        warm=False,
    ),
    Claim(
        "fragments",
        LIMITED.format(program("a40 -a b16 c10 -b d20")),
        given(),
        error="OutOfMemoryError: CUDA out of memory. Tried to allocate 20.00 MiB",
        warm=False,
    ),
    Claim(
        "what attention keeps for backward",
        """
        before = torch.cuda.memory_allocated()
        loss = F.scaled_dot_product_attention(x, x, x).sum()
        answer = (torch.cuda.memory_allocated() - before) // 2048  # CUDA adds 1 KiB for dropout.
        """,
        "x = torch.ones(2, 4, 128, 32, device=device, dtype=torch.half, requires_grad=True)",
    ),
    Claim(
        "attention's output changed before backward",
        "F.scaled_dot_product_attention(x, x, x).mul_(2).sum().backward()",
        "x = torch.ones(2, 4, 128, 32, device=device, dtype=torch.half, requires_grad=True)",
        error="modified by an inplace operation",
    ),
    Claim("the cache gives way", LIMITED.format(program("a24 -a b30")), given(), waits=True),
]
